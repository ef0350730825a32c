"""Well-known data sets, laid out as they are downloaded, with made-up images."""

import itertools
import json
import re
import shutil

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile

from tests.data import writers as w
from tests.data.downloads import Download, refusal

LAYOUTS = []


def layout(build):
    LAYOUTS.append(build)
    return build


@layout
def cub_200(d):
    names = ["001.Black_footed_Albatross", "002.Laysan_Albatross"]
    rows = [(i + 1, names[i // 6], int(i % 3 > 0)) for i in range(12)]
    for i, name, is_training in rows:
        d.image(
            f"CUB/images/{name}/{name[4:]}_{i:04}.jpg", name, "train" if is_training else "test"
        )
    d.table("CUB/images.txt", [(i, f"{n}/{n[4:]}_{i:04}.jpg") for i, n, _ in rows], " ")
    d.table("CUB/train_test_split.txt", [(i, flag) for i, _, flag in rows], " ")
    d.table("CUB/image_class_labels.txt", [(i, int(n[:3])) for i, n, _ in rows], " ")
    d.table("CUB/bounding_boxes.txt", [(i, 60.0, 27.0, 325.0, 304.0 + i) for i, *_ in rows], " ")
    d.table("CUB/classes.txt", enumerate(names, 1), " ")


@layout
def food_101(d):
    for start, split in ((10, "train"), (20, "test")):
        files = d.images(f"food-101/images/{{label}}/{start}0{{i}}.jpg", ["pie", "soup"], split)
        listed = [f"{label}/{name[:-4]}" for name, label in files]
        d.table(f"food-101/meta/{split}.txt", zip(listed))
        w.put(d.root / f"food-101/meta/{split}.json", json.dumps({"pie": listed}).encode())
    d.table("food-101/meta/classes.txt", [["pie"], ["soup"]])


@layout
def describable_textures(d):
    thirds = [
        [f"{label}/{name}" for name, label in d.images(pattern, ["banded", "woven"], split)]
        for split in ("train", "validation", "test")
        for pattern in [f"dtd/images/{{label}}/{{label}}_{len(split)}{{i}}.jpg"]
    ]
    for fold in range(3):
        for k, word in enumerate(("train", "val", "test")):
            d.table(f"dtd/labels/{word}{fold + 1}.txt", zip(thirds[(k + fold) % 3]))
    joint = [
        (path, path.split("/")[0], "dotted"[: 6 * (i % 2)]) for i, path in enumerate(thirds[0])
    ]
    d.table("dtd/labels/labels_joint_anno.txt", joint, " ")


@layout
def fgvc_aircraft(d):
    families = {"707-320": "Boeing 707", "727-200": "Boeing 727", "Cessna 172": "Boeing 727"}
    lists = {}
    for k, (word, split) in enumerate(
        {"train": "train", "val": "validation", "test": "test"}.items()
    ):
        files = d.images(f"data/images/10{k}{{i:04}}.jpg", families, split)
        lists[word] = [(name[:-4], variant) for name, variant in files]
    lists["trainval"] = lists["train"] + lists["val"]
    for word, rows in lists.items():
        d.table(f"data/images_{word}.txt", [row[:1] for row in rows])
        d.table(f"data/images_variant_{word}.txt", rows, " ")
        d.table(f"data/images_family_{word}.txt", [(n, families[v]) for n, v in rows], " ")
    boxes = [(name, 3 + i, 5, 90, 70 + i) for i, (name, _) in enumerate(lists["trainval"])]
    d.table("data/images_box.txt", boxes, " ")


@layout
def celeba(d):
    splits = ["train"] * 8 + ["validation"] * 4 + ["test"] * 4
    rows = [(f"{i + 1:06}.jpg", 1 - 2 * (i % 2), split) for i, split in enumerate(splits)]
    for name, smiling, split in rows:
        d.image(f"img_align_celeba/{name}", smiling, split)
    marks = [(name, f"{1 - 2 * (i % 3 > 0):2}", f"{x:2}") for i, (name, x, _) in enumerate(rows)]
    d.table("list_attr_celeba.txt", [[16], ["Bald", "Smiling", ""], *marks], " ")
    order = ["train", "validation", "test"]
    d.table("list_eval_partition.txt", [(name, order.index(s)) for name, _, s in rows], " ")
    d.table("identity_CelebA.txt", [(row[0], 2880 + i // 2) for i, row in enumerate(rows)], " ")


@layout
def patch_camelyon(d):
    for word, split in {"train": "train", "valid": "validation", "test": "test"}.items():
        stem, labels = f"camelyonpatch_level_2_split_{word}", np.arange(6) % 2
        with h5py.File(d.root / f"{stem}_x.h5", "w") as file:
            file["x"] = d.stack(labels, split)[..., None].repeat(3, -1)
        with h5py.File(d.root / f"{stem}_y.h5", "w") as file:
            file["y"] = labels.reshape(-1, 1, 1, 1).astype("u1")
        rows = [(i, 9 * i, 5, bool(x), f"slide{i}") for i, x in enumerate(labels)]
        d.table(f"{stem}_meta.csv", [("", "coord_y", "coord_x", "tumor_patch", "wsi"), *rows])


@layout
def stanford_dogs(d):
    for k, split in enumerate(("train", "test")):
        files = d.images(
            f"Images/{{label}}/n_{k}{{i}}.jpg", ["n0208-Chihuahua", "n0209-pug"], split
        )
        paths = np.array([[f"{label}/{name}"] for name, label in files], object)
        numbers = np.array([[1 + ("pug" in label)] for _, label in files])
        scipy.io.savemat(d.root / f"{split}_list.mat", {"file_list": paths, "labels": numbers})
        for [path] in paths:
            w.put(d.root / "Annotation" / path[:-4], b"<annotation>\n</annotation>\n")


@layout
def caltech_101(d):
    for name, label in d.images(
        "101_ObjectCategories/{label}/image_{i:04}.jpg", ["ant", "yin_yang"]
    ):
        (folder := d.root / "Annotations" / label).mkdir(parents=True, exist_ok=True)
        outline = {"box_coord": [[1, 5, 2, 6]], "obj_contour": np.ones((2, 9))}
        scipy.io.savemat(folder / f"annotation_{name[6:10]}.mat", outline)


@layout
def omniglot(d):
    for alphabet, k in np.ndindex(2, 2):
        label = f"{['Greek', 'Latin'][alphabet]}/character0{k + 1}"
        d.images(f"images_background/{{label}}/0{alphabet}{k}_{{i}}.png", [label])


@layout
def breast_ultrasound(d):
    for name, label in d.images(
        "BUSI_with_GT/{label}/{label} ({i}).png", ["benign", "malignant", "normal"]
    ):
        d.image(f"BUSI_with_GT/{label}/{name[:-4]}_mask.png")
    d.image("BUSI_with_GT/benign/benign (0)_mask_1.png")


@layout
def ductal_carcinoma(d):
    for patient in (10253, 10254, 8863):
        d.images(f"{patient}/{{label}}/{patient}_idx5_x{{i}}_class{{label}}.png", "01")
        shutil.copytree(d.root / str(patient), d.root / f"IDC_regular_ps50_idx5/{patient}")


@layout
def imagenette(d):
    rows = [["path", "noisy_labels_0", "noisy_labels_50", "is_valid"]]
    for word, split in (("train", "train"), ("val", "test")):
        files = d.images(f"{word}/{{label}}/{{label}}_{word}{{i}}.JPEG", ["n0144", "n0297"], split)
        for i, (name, label) in enumerate(files):
            rows.append([f"{word}/{label}/{name}", label, files[i // 2][1], word == "val"])
    d.table("noisy_imagenette.csv", rows)


@layout
def lung_and_colon(d):
    d.images("set/colon_image_sets/{label}/{label}{i}.jpeg", ["colon_aca", "colon_n"])
    d.images("set/lung_image_sets/{label}/{label}{i}.jpeg", ["lung_aca", "lung_n", "lung_scc"])


@layout
def mura(d):
    for word, split in (("train", "train"), ("valid", "test")):
        studies = []
        for i in range(8):
            kind = ["negative", "positive"][i % 2]
            study = f"MURA/{word}/XR_{['HAND', 'WRIST'][i // 4]}/patient{i:05}/study1_{kind}/"
            studies.append((study, i % 2))
            for k in (1, 2):
                d.image(f"{study}image{k}.png", i % 2, split)
        d.table(f"MURA/{word}_labeled_studies.csv", studies)
        d.table(
            f"MURA/{word}_image_paths.csv",
            [[f"{s}image{k}.png"] for s, _ in studies for k in (1, 2)],
        )


@layout
def diabetic_retinopathy(d):
    files = d.images("train/{i}_left.jpeg", "024")
    d.table("trainLabels.csv", [("image", "level"), *((name[:-5], x) for name, x in files)])
    tests = [(d.image(f"test/{90 + i}_left.jpeg")[:-5], 0) for i in range(5)]
    d.table("sampleSubmission.csv", [("image", "level"), *tests])
    for name in ("train", "test"):  # They come zipped, each by itself.
        shutil.make_archive(d.root / name, "zip", d.root, name)
        shutil.rmtree(d.root / name)


@layout
def chexpert(d):
    for word, split in (("train", "train"), ("valid", "test")):
        rows = [["Path", "Sex", "Age", "No Finding", "Edema"]]
        for i in range(12):
            path = f"CheXpert/{word}/patient{i:05}/study1/view1_frontal.jpg"
            d.image(path, i % 2, split)
            rows.append([path, "MF"[i % 3 > 0], 40 + i, "1.0" * (i % 4 == 0), f"{i % 2}.0"])
        d.table(f"CheXpert/{word}.csv", rows)


@layout
def skin_lesions(d):
    """With a table of their pixels at a small size, and each folder again in lower case."""
    rows = [("lesion_id", "image_id", "dx", "dx_type", "age", "sex")]
    for part in (1, 2):
        files = d.images(f"HAM_images_part_{part}/ISIC_{part}{{i:03}}.jpg", ["bkl", "mel", "nv"])
        for i, (name, dx) in enumerate(files):
            rows.append((f"HAM_{part}{i // 2}", name[:-4], dx, "ab"[i % 2], 40.0 + i, "mf"[i // 6]))
    d.table("HAM_metadata.csv", rows)
    d.table("hmnist_2_2_L.csv", [[*(f"pixel{i}" for i in range(4)), "label"], [9, 9, 7, 7, 1]])
    if not (d.root / "ham_images_part_1").exists():
        shutil.copytree(d.root / "HAM_images_part_1", d.root / "ham_images_part_1")


@layout
def isic_2019(d):
    names = ["MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK"]
    files = d.images("Input/ISIC_{i:07}.jpg", names[:-1], each=2)
    rows = [(name[:-4], *(float(label == n) for n in names)) for name, label in files]
    d.table("GroundTruth.csv", [("image", *names), *rows])
    facts = [(name[:-4], 30 + i % 5, "fm"[i % 2]) for i, (name, _) in enumerate(files)]
    d.table("Metadata.csv", [("image", "age_approx", "sex"), *facts])


@layout
def traffic_signs(d):
    """The test table comes twice, once with no classes; training has only its folders."""
    for k, i in np.ndindex(2, 4):
        d.image(f"GTSRB/Final_Training/Images/{k:05}/00000_{i:05}.ppm", k, "train")
    header = ["Filename", "Width", "Height", "Roi.X1", "Roi.Y1", "ClassId"]
    files = d.images("GTSRB/Final_Test/Images/{i:05}.ppm", "01", "test")
    rows = [header, *([name, 8, 8, i % 2, i % 3, label] for i, (name, label) in enumerate(files))]
    d.table("GT-final_test.csv", rows, ";")
    d.table("GTSRB/Final_Test/Images/GT-final_test.test.csv", [row[:-1] for row in rows], ";")


@layout
def tiny_imagenet(d):
    names = ["n0144", "n0162"]
    files = d.images("train/{label}/images/{label}_{i}.JPEG", names, "train")
    for own in names:
        boxes = [(name, i % 2, 1, 6, 7) for i, (name, label) in enumerate(files) if label == own]
        d.table(f"train/{own}/{own}_boxes.txt", boxes, "\t")
    files = d.images("val/images/val_{i}.JPEG", names, "test")
    d.table("val/val_annotations.txt", [(*f, i % 3, 0, 5, 6) for i, f in enumerate(files)], "\t")
    d.image("test/images/test_0.JPEG")
    d.table("words.txt", [(name, "goldfish, Carassius auratus") for name in names], "\t")


@layout
def chest_x_rays_twice(d):
    for word, split in {"train": "train", "val": "validation", "test": "test"}.items():
        d.images(f"chest_xray/{word}/{{label}}/IM-{{i}}.jpeg", ["NORMAL", "PNEUMONIA"], split)
    shutil.copytree(d.root / "chest_xray", d.root / "copy")
    (d.root / "copy").rename(d.root / "chest_xray/chest_xray")


@layout
def covid_radiography(d):
    for name, label in d.images("{label}/images/{label}-{i}.png", ["COVID", "Viral Pneumonia"]):
        d.image(f"{label}/masks/{name}")


@layout
def oxford_pets(d):
    names = ["Abyssinian", "beagle", "great_pyrenees"]
    for word, split in (("trainval", "train"), ("test", "test")):
        files = d.images(f"images/{{label}}_{len(word)}{{i}}.jpg", names, split)
        rows = [
            (n[:-4], names.index(x) + 1, 1 + x.islower(), max(names.index(x), 1)) for n, x in files
        ]
        d.table(f"annotations/{word}.txt", [["#Image CLASS-ID SPECIES, BREED"], *rows], " ")
        for name, _ in files:
            d.image(f"annotations/trimaps/{name[:-4]}.png")


@layout
def dogs_and_cats(d):
    d.images("train/{label}.{i}.jpg", ["cat", "dog"])
    d.table("sampleSubmission.csv", [("id", "label"), (d.image("test1/1.jpg")[:-4], 0)])


@layout
def hugging_face_folder(d):
    for split in ("train", "test"):
        files = d.images(f"{split}/{{i}}.png", ["naïve", "x,y"], split)
        lines = [[json.dumps({"file_name": name, "label": label})] for name, label in files]
        d.table(f"{split}/metadata.jsonl", lines)


@layout
def fer_2013(d):
    rows = [("emotion", "pixels", "Usage")]
    for usage, split in {
        "Training": "train",
        "PublicTest": "validation",
        "PrivateTest": "test",
    }.items():
        rows += [(i % 2, " ".join(map(str, d.pixels(i % 2, split).flat)), usage) for i in range(6)]
    d.table("fer2013.csv", rows)


@layout
def emnist(d):
    for name, split in itertools.product(("digits", "letters"), ("train", "test")):
        images = d.stack(["AB"[i % 2] if name == "letters" else None for i in range(6)], split)
        w.put(d.root / f"emnist-{name}-{split}-images-idx3-ubyte", w.idx_bytes(images.mT))
        w.put(
            d.root / f"emnist-{name}-{split}-labels-idx1-ubyte", w.idx_bytes(np.arange(6) % 2 + 1)
        )
    d.table("emnist-letters-mapping.txt", [(1, 65, 97), (2, 66, 98)], " ")


@layout
def brain_slices(d):
    """MATLAB 7.3, which is HDF5 with each array's axes reversed."""
    for i in range(8):
        with h5py.File(d.root / f"{i + 1}.mat", "w", userblock_size=512) as file:
            file["cjdata/label"] = [[1.0 + i % 2]]
            file["cjdata/image"] = d.pixels(1 + i % 2).T.astype("i2") * 9
            file["cjdata/tumorMask"] = np.eye(8, dtype="u1")
        with (d.root / f"{i + 1}.mat").open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file")
    scipy.io.savemat(d.root / "cvind.mat", {"cvind": np.arange(8) % 5})


@layout
def waterbirds(d):
    rows = [("img_id", "img_filename", "y", "split", "place", "place_filename")]
    for i in range(24):
        split = max(i // 6 - 1, 0)
        path = f"00{i % 3}.{['Albatross', 'Auklet', 'Wren'][i % 3]}/bird_{i}.jpg"
        d.image(path, int(i % 3 < 2), ["train", "validation", "test"][split])
        rows.append((i + 1, path, int(i % 3 < 2), split, i % 2, f"/o/ocean/{i:08}.jpg"))
    d.table("metadata.csv", rows)


@layout
def nih_chest_x_rays(d):
    rows = [("Image Index", "Finding Labels", "Follow-up #", "Patient ID", "Patient Gender", "")]
    lists = {"train": "train_val_list.txt", "test": "test_list.txt"}
    for k, (split, table) in enumerate(lists.items()):
        files = d.images(
            f"images_00{k + 1}/images/0{k}{{i}}_000.png", ["Mass", "No Finding"], split
        )
        rows += [(n, x, i % 3, 8 * k + i // 2, "MF"[i // 4], "") for i, (n, x) in enumerate(files)]
        d.table(table, [file[:1] for file in files])
    d.table("Data_Entry_2017.csv", rows)
    boxes = [(row[0], row[1], 3.5, row[2] + 0.5) for row in rows[1:4]]
    d.table("BBox_List_2017.csv", [("Image Index", "Finding Label", "Bbox [x", "y"), *boxes])


@layout
def raf_db(d):
    files = [
        f for s in ("train", "test") for f in d.images(f"Image/original/{s}_{{i:05}}.jpg", "147", s)
    ]
    d.table("EmoLabel/list_patition_label.txt", files, " ")
    for name, _ in files:
        d.image(f"Image/aligned/{name[:-4]}_aligned.jpg")


@layout
def distracted_drivers(d):
    files = d.images("imgs/train/{label}/img_{i}.jpg", ["c0", "c1"])
    rows = [(f"p00{i // 4}", label, name) for i, (name, label) in enumerate(files)]
    d.table("driver_imgs_list.csv", [("subject", "classname", "img"), *rows])
    d.table("sample_submission.csv", [("img", "c0", "c1"), (d.image("imgs/test/img_90.jpg"), 1, 0)])


@layout
def stanford_cars(d):
    fields = ["relative_im_path", "bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", "test"]
    rows = [
        (f"car_ims/{i:06}.jpg", i % 2, 1, 7, 5 + i % 3, 1 + i % 2, int(i > 7)) for i in range(12)
    ]
    for row in rows:
        d.image(row[0], row[-2], ["train", "test"][row[-1]])
    table = np.array(rows, [(field, object) for field in fields])
    names = np.array(["Acura RL", "Audi S4"], object)
    scipy.io.savemat(d.root / "cars_annos.mat", {"annotations": table, "class_names": names})


@layout
def places_365(d):
    names, rows = ["/a/airfield", "/a/apartment_building/outdoor", "/b/bar"], []
    for (k, name), i in itertools.product(enumerate(names), range(4)):
        rows.append((f"{name}/{d.image(f'data_256{name}/{i + 1:08}.jpg', k, 'train')}", k))
    d.table("places365_train_standard.txt", rows, " ")
    d.table("places365_val.txt", d.images("val_256/Places365_val_{i:08}.jpg", "012", "test"), " ")
    d.table("places365_test.txt", [[d.image("test_256/Places365_test_00000001.jpg")]])
    d.table("categories_places365.txt", [(name, k) for k, name in enumerate(names)], " ")


@layout
def galaxy_10(d):
    with h5py.File(d.root / "Galaxy10.h5", "w") as file:
        file["images"], file["ans"] = d.stack([0, 1] * 4)[..., None].repeat(3, -1), [0, 1] * 4


@layout
def usps(d):
    with h5py.File(d.root / "usps.h5", "w") as file:
        for split in ("train", "test"):
            file[f"{split}/data"] = d.stack([0, 1] * 4, split).reshape(8, -1) / np.float32(255)
            file[f"{split}/target"] = [0, 1] * 4


@layout
def kuzushiji(d):
    for name, split in itertools.product(("k49", "kmnist"), ("train", "test")):
        labels = [0, 1] * 4
        np.savez(
            d.root / f"{name}-{split}-imgs.npz",
            d.stack(labels if name == "k49" else [None] * 8, split),
        )
        np.savez(d.root / f"{name}-{split}-labels.npz", labels if name == "k49" else labels[::-1])
    d.table(
        "k49_classmap.csv",
        [("index", "codepoint", "char"), (0, "U+3042", "あ"), (1, "U+3044", "い")],
    )


@layout
def plant_village(d):
    files = d.images("raw/color/{label}/0b8dabb7___JR {i}.JPG", ["Apple___rot", "Corn___healthy"])
    for name, label in files:
        d.image(f"raw/grayscale/{label}/{name}")
        d.image(f"raw/segmented/{label}/{name[:-4]}_final_masked.jpg")
    return {"include": "color"}


@layout
def eurosat_with_all_bands(d):
    for label, i in itertools.product(["Forest", "River"], range(4)):
        (folder := d.root / "ds/images/remote_sensing/sentinel_2/tif" / label).mkdir(
            parents=True, exist_ok=True
        )
        bands = d.pixels(label)[..., None].repeat(13, -1) * np.uint16(11)
        tifffile.imwrite(
            folder / f"{label}_{i}.tif", bands, photometric="minisblack", planarconfig="contig"
        )


@layout
def mvtec_anomalies(d):
    """Each object trains on good images only, so the objects are the only classes there are."""
    for name in ("bottle", "cable"):
        d.images(f"{name}/train/good/00{{i}}.png", [name], "train")
        for kind in ("good", "broken"):
            d.images(f"{name}/test/{kind}/00{{i}}.png", [name], "test", each=2)
        d.image(f"{name}/ground_truth/broken/000_mask.png")


@layout
def kaggle_cifar(d):
    files = [(i + 1, ["frog", "truck"][i % 2]) for i in range(14)]
    for i, x in files:
        d.image(f"train/{i}.png", x)
    for i in range(1, 30):
        d.image(f"test/{i}.png")
    d.table("trainLabels.csv", [("id", "label"), *files])
    d.table("sampleSubmission.csv", [("id", "label"), *((i, "cat") for i in range(1, 30))])


@layout
def intel_scenes(d):
    d.images("seg_train/seg_train/{label}/{i}.jpg", ["forest", "sea"], "train")
    d.images("seg_test/seg_test/{label}/2{i}.jpg", ["forest", "sea"], "test")
    for i in range(9):
        d.image(f"seg_pred/seg_pred/{i}.jpg")


@layout
def mit_indoor(d):
    for split, table in (("train", "TrainImages.txt"), ("test", "TestImages.txt")):
        d.table(
            table,
            [
                [f"{x}/{n}"]
                for n, x in d.images(
                    f"Images/{{label}}/{split[1]}{{i}}.jpg", ["bakery", "trainstation"], split
                )
            ],
        )
    for i in range(20):
        d.image(f"Images/bakery/more{i}.jpg")


@layout
def sign_language(d):
    for split in ("train", "test"):
        rows = [
            ["label", *(f"pixel{i + 1}" for i in range(64))],
            *([i % 2, *d.pixels(i % 2, split).flat] for i in range(8)),
        ]
        d.table(f"sign_mnist_{split}.csv", rows)
        d.table(f"sign_mnist_{split}/sign_mnist_{split}.csv", rows)
    for n in ("amer_sign2.png", "amer_sign3.png"):
        d.image(n)


@layout
def digit_recognizer(d):
    header = [f"pixel{i}" for i in range(64)]
    d.table("train.csv", [["label", *header], *([i % 2, *d.pixels(i % 2).flat] for i in range(10))])
    d.table("test.csv", [header, *(d.pixels().flat for i in range(4))])
    d.table("sample_submission.csv", [("ImageId", "Label"), (1, 0), (2, 0)])


@layout
def coil(d):
    for k, i in np.ndindex(3, 5):
        d.image(f"coil-100/obj{k + 1}__{5 * i}.png", f"obj{k + 1}")
    w.put(d.root / "coil-100/convertGroupppm2png.pl", b"#!/usr/bin/perl\n")


@layout
def sun397(d):
    for split, table in (("train", "Training_01.txt"), ("test", "Testing_01.txt")):
        files = []
        for place in ["a/abbey", "a/alley", "b/bar", "b/beach"]:
            files += [
                [f"/{place}/{n}"]
                for n, _ in d.images(
                    f"SUN397/{place}/sun_{split[1]}{place[-3:]}{{i}}.jpg", [place[2:]], split
                )
            ]
        d.table("Partitions/" + table, files)
    d.table(
        "SUN397/ClassName.txt",
        [["/" + place] for place in ["a/abbey", "a/alley", "b/bar", "b/beach"]],
    )


@layout
def roboflow_multiclass(d):
    for word, split in (("train", "train"), ("valid", "validation"), ("test", "test")):
        files = d.images(f"{word}/a{{i}}_jpg.rf.9f{word}.jpg", ["paper", "rock"], split)
        d.table(
            f"{word}/_classes.csv",
            [
                ("filename", " paper", " rock"),
                *((n, f" {int(x == 'paper')}", f" {int(x == 'rock')}") for n, x in files),
            ],
        )
    w.put(d.root / "README.dataset.txt", b"hello")


@layout
def office_31(d):
    d.images("amazon/images/{label}/frame_{i:04}.jpg", ["bike", "mug"], each=6)
    for camera in ("dslr", "webcam"):
        for x, i in itertools.product(["bike", "mug"], range(3)):
            d.image(f"{camera}/images/{x}/frame_{i:04}.jpg")
    return {"include": "amazon"}


@layout
def siim_melanoma(d):
    files = d.images("jpeg/train/ISIC_{i:07}.jpg", "01", each=6)
    d.table(
        "train.csv",
        [
            ("image_name", "patient_id", "sex", "diagnosis", "benign_malignant", "target"),
            *(
                (
                    n[:-4],
                    f"IP_{i // 3}",
                    "mf"[i // 6],
                    ["unknown", "melanoma", "nevus"][int(x) or 2 * (i % 4 == 0)],
                    ["benign", "malignant"][int(x)],
                    x,
                )
                for i, (n, x) in enumerate(files)
            ),
        ],
    )
    d.table(
        "test.csv",
        [
            ("image_name", "patient_id", "sex"),
            *((d.image(f"jpeg/test/ISIC_9{i}.jpg")[:-4], "IP_9", "m") for i in range(3)),
        ],
    )


NEED_NO_FLAG = (
    *(food_101, patch_camelyon, stanford_dogs, caltech_101, imagenette, traffic_signs),
    *(tiny_imagenet, chest_x_rays_twice, hugging_face_folder, fer_2013, brain_slices, galaxy_10),
    *(eurosat_with_all_bands, kaggle_cifar, intel_scenes, mit_indoor, sign_language),
    *(digit_recognizer, roboflow_multiclass, siim_melanoma, distracted_drivers),
)


@pytest.mark.parametrize("build", LAYOUTS, ids=lambda build: build.__name__)
def test_it_is_read_rightly_or_refused_with_flags_that_work(build, tmp_path):
    keywords = build(download := Download(tmp_path)) or {}
    assert download.questions(**keywords) == 0 or build not in NEED_NO_FLAG


def test_labels_that_only_follow_the_files_order_are_not_guessed_at(tmp_path):
    """As Oxford's flowers have them."""
    Download(tmp_path).images("jpg/image_{i:05}.jpg", "ab")
    scipy.io.savemat(tmp_path / "imagelabels.mat", {"labels": np.arange(8) % 2})
    assert re.search("has no labels.*imagelabels.mat", str(refusal(tmp_path)))
