"""One small data set, written in every format and form. Each writer returns the path to load."""

import gzip
import io
import json
import pickle
import shutil
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
from PIL import Image

from widecaps_jax.data import tfrecord

NAMES = ["0", "1", "2"]
_rng = np.random.default_rng(0)
GREY = {
    s: (_rng.integers(0, 256, (n, 32, 32, 1), np.uint8), np.arange(n) * 3 // n)
    for s, n in (("train", 12), ("test", 6))
}
COLOUR = {
    s: (_rng.integers(0, 256, (len(y), 32, 32, 3), np.uint8), y) for s, (_, y) in GREY.items()
}


def put(path, content, zipped=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content) if zipped else content)
    return path


def picture(image):
    return Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)


def encoded(image, kind="png", **options):
    content = io.BytesIO()
    (picture(image) if isinstance(image, np.ndarray) else image).save(content, kind, **options)
    return content.getvalue()


def idx_bytes(array):
    return (
        struct.pack(f">I{array.ndim}I", 2048 + array.ndim, *array.shape)
        + array.astype("u1").tobytes()
    )


def idx(root, data, pattern="{split}-{kind}-idx{rank}-ubyte", zipped=False):
    for split, (x, y) in data.items():
        for kind, array in (("images", x[..., 0]), ("labels", y)):
            name = pattern.format(split=split.replace("test", "t10k"), kind=kind, rank=array.ndim)
            put(root / name, idx_bytes(array), zipped)
    return root


def torchvision_idx(root, data):
    idx(root / "FashionMNIST/raw", data)
    idx(root / "FashionMNIST/raw", data, "{split}-{kind}-idx{rank}-ubyte.gz", True)
    return root


def _batches(data):
    (x, y), test = data["train"], data["test"]
    batches = {"data_batch_2": (x[:5], y[:5]), "data_batch_10": (x[5:], y[5:]), "test_batch": test}
    return {
        name: (x.transpose(0, 3, 1, 2).reshape(len(x), -1), y) for name, (x, y) in batches.items()
    }


def cifar_python(root, data, fine=False, protocol=2):
    folder, prefix = root / "cifar-10-batches-py", b"fine_" * fine
    for name, (x, y) in _batches(data).items():
        batch = {b"data": x, prefix + b"labels": y.tolist(), b"coarse_labels": [7] * len(y)}
        put(folder / name, pickle.dumps(batch, protocol))
    put(
        folder / "batches.meta",
        pickle.dumps({prefix + b"label_names": [n.encode() for n in NAMES]}, protocol),
    )
    return root


def cifar_binary(root, data, fine=False):
    for name, (x, y) in _batches(data).items():
        columns = [np.full((len(y), int(fine)), 7), y[:, None], x]
        put(
            root / "cifar-10-batches-bin" / f"{name}.bin", np.hstack(columns).astype("u1").tobytes()
        )
    put(root / "cifar-10-batches-bin/batches.meta.txt", "\r\n".join([*NAMES, ""]).encode())
    return root


def svhn(root, data):
    for split, (x, y) in {**data, "extra": data["test"]}.items():
        scipy.io.savemat(
            root / f"{split}_32x32.mat",
            {"X": np.moveaxis(x, 0, -1), "y": np.where(y, y, 10)[:, None]},
        )
    return root


def affnist(root, data):
    for split, (x, y) in data.items():
        (folder := root / f"{split}_batches").mkdir()
        for number, rows in ((2, slice(4)), (10, slice(4, None))):
            fields = {"image": x[rows].reshape(-1, 1024).T, "label_int": y[rows][None]}
            scipy.io.savemat(folder / f"{number}.mat", {"affNISTdata": fields})
    return root


def norb_bytes(array):
    sizes = (*array.shape, 1, 1)[: max(array.ndim, 3)]
    magic = 0x1E3D4C55 if array.dtype == np.uint8 else 0x1E3D4C54
    return struct.pack(f"<{2 + len(sizes)}i", magic, array.ndim, *sizes) + array.tobytes()


def norb(root, data, zipped=False):
    for split, (x, y) in data.items():
        info = np.stack([y, np.arange(len(y)) % 2 * 5, np.arange(len(y)) % 2 * 10, y], axis=1)
        arrays = {
            "dat": np.stack([x[..., 0], 255 - x[..., 0]], 1),
            "cat": y.astype("<i4"),
            "info": info.astype("<i4"),
        }
        for kind, array in arrays.items():
            put(
                root / f"smallnorb-5x46789x9x18x6x2x96x96-{split}ing-{kind}.mat",
                norb_bytes(array),
                zipped,
            )
    return root


def npz(root, data, images=lambda x: x, labels=lambda y: y, keys=("x_{}", "y_{}")):
    arrays = {}
    for split, (x, y) in data.items():
        arrays |= {keys[0].format(split): images(x), keys[1].format(split): labels(y)}
    np.savez(root / "data.npz", **arrays)
    return root / "data.npz"


def parquet(root, data, image="img", label="label"):
    metadata = {"huggingface": json.dumps({"info": {"features": {label: {"names": NAMES}}}})}
    (root / "data").mkdir()
    for split, (x, y) in data.items():
        for shard, rows in enumerate(np.array_split(np.arange(len(y)), 2)):
            cells = [{"bytes": encoded(x[i]), "path": None} for i in [0, *rows]]
            table = pa.table({image: cells, label: [-1, *y[rows]]}, metadata=metadata)
            pq.write_table(table, root / "data" / f"{split}-0000{shard}-of-00002.parquet")
    return root


def csv_bytes(rows, separator=",", newline="\n", encoding="utf-8", title=()):
    lines = [*title, *(separator.join(map(str, row)) for row in rows), "", separator * 3, ""]
    return newline.join(lines).encode(encoding)


EXCEL = {
    "separator": ";",
    "newline": "\r\n",
    "encoding": "utf-8-sig",
    "title": ["My digits, 2024", ""],
}


def pixel_csv(root, data, header=True, label_last=False, **style):
    for split, (x, y) in data.items():
        rows = [[label, *image.ravel()] for image, label in zip(x, y, strict=True)]
        rows = [["label", *(f"pixel{i}" for i in range(x[0].size))]] * header + rows
        put(
            root / f"mnist_{split}.csv",
            csv_bytes([r[1:] + r[:1] if label_last else r for r in rows], **style),
        )
    return root


def folder(
    root, data, splits=("train", "test"), names=NAMES, suffix=".png", kind="png", litter=False
):
    for split, (x, y) in zip(splits, data.values(), strict=False):
        for i, (image, label) in enumerate(zip(x, y, strict=True)):
            put(root / split / names[label] / f"{i}{suffix}", encoded(image, kind, lossless=True))
    strays = [
        ".DS_Store",
        "train/0/Thumbs.db",
        "train/0/._1.png",
        "__MACOSX/train/0/1.png",
        "train/.ipynb_checkpoints/1.png",
        "README.txt",
    ]
    for name in strays * litter:
        put(root / name, b"not an image")
    return root


def label_table(root, data, suffix=".png", header=True, split_column=False, **style):
    tables = {}
    for split, (x, y) in data.items():
        rows = tables.setdefault(
            "labels" if split_column else split,
            [["file", "label", "split"][: 2 + split_column]] * header,
        )
        for i, (image, label) in enumerate(zip(x, y, strict=True)):
            put(root / split / f"{i}.png", encoded(image))
            rows.append([f"{i}{suffix}", label, split][: 2 + split_column])
    for name, rows in tables.items():
        put(root / f"{name}.csv", csv_bytes(rows, **style))
    return root


def archived(write, kind, **options):
    def written(root, data):
        (inner := root / "inner/my data").mkdir(parents=True)
        write(inner, data, **options)
        (root / "outer").mkdir()
        return shutil.move(
            shutil.make_archive(root / "packed", kind, inner.parent), root / "outer/download"
        )

    return written


def frame(record):
    length = len(record).to_bytes(8, "little")
    return length + tfrecord._checksum(length) + record + tfrecord._checksum(record)


def tfds(root, data, file_format, angles=None, lists=False):
    """Prepares `stripes` under the data folder `root`.

    `angles` gives further features: each one's number of classes, and two values that take turns.
    """
    from widecaps_jax.data.readers.tfds import _tfds

    library, angles = _tfds(), angles or {}

    class Stripes(library.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = library.core.Version("1.0.0")

        def _info(self):
            label = library.features.ClassLabel(names=NAMES)
            features = {
                "image": library.features.Image(),
                "label_category": library.features.Sequence(label) if lists else label,
                **{k: library.features.ClassLabel(num_classes=n) for k, (n, _) in angles.items()},
            }
            return library.core.DatasetInfo(
                builder=self,
                features=library.features.FeaturesDict(features),
                disable_shuffling=True,
            )

        def _split_generators(self, _):
            return {split: self._generate_examples(*arrays) for split, arrays in data.items()}

        def _generate_examples(self, x, y):
            for i, image in enumerate(x):
                own = {name: values[i % 2] for name, (_, values) in angles.items()}
                yield i, {"image": io.BytesIO(encoded(image)), "label_category": y[i], **own}

    builder = Stripes(data_dir=root, file_format=file_format.replace("tfrecord", "array_record"))
    builder.download_and_prepare()
    if file_format == "tfrecord":  # Only TensorFlow writes these, so convert.
        for split in data:
            records = builder.as_data_source(
                split, deserialize_method=library.decode.DeserializeMethod.RAW_BYTES
            )
            content = b"".join(map(frame, records))
            [old] = root.rglob(f"stripes-{split}.array_record*")
            put(old.with_name(old.name.replace("array_record", "tfrecord")), content)
            old.unlink()
        [info] = root.rglob("dataset_info.json")
        info.write_text(info.read_text().replace("array_record", "tfrecord"))
    return root
