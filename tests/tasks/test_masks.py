"""From files with masks to a scored model, and back to files."""

import io
import json
import shutil

import nibabel
import numpy as np
import onnxruntime
import pytest
import scipy.io
from PIL import Image
from sklearn import metrics

import widecaps_jax
from tests import helpers
from widecaps_jax import UserError
from widecaps_jax.config import load_config, updated
from widecaps_jax.data import load_dataset
from widecaps_jax.data.dataset import Scan
from widecaps_jax.data.masks import patches, scans
from widecaps_jax.experiment.resolve import prepare
from widecaps_jax.runs import datasets
from widecaps_jax.tasks import overlap
from widecaps_jax.tasks.base import Detail

TINY = {
    "model.network_options.widths": (8, 8, 16),
    "data.patch_size": 8,
    "optimizer.name": "adamw",
    "train.batch_size": 8,
    "train.epochs": 4,
    "train.select_by": "dice",
}
AFFINE = np.array([[0, -1.5, 0, 9], [2, 0, 0, -4], [0, 0, 1, 3], [0, 0, 0, 1]])


def example(seed, rank=2):
    """A dim box and a bright one in noise, at a size of its own."""
    rng = np.random.default_rng(seed)
    mask = np.zeros(rng.integers(14, 19, rank), np.uint8)
    for label in (1, 2):
        mask[tuple(slice(a, a + 5) for a in rng.integers(0, 2, rank) + 7 * (label - 1))] = label
    return (90 * mask + rng.integers(0, 60, mask.shape)).astype(np.uint8), mask


def write(root, image_name="images/{}.png", mask_name="masks/{}.png", encode=Image.fromarray):
    for i in range(6):
        image, mask = example(i)
        for name, picture in ((image_name, Image.fromarray(image)), (mask_name, encode(mask))):
            (path := root / name.format(i)).parent.mkdir(parents=True, exist_ok=True)
            picture.save(path)
    return root


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    return image


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    """In the Decathlon's layout, each on a scale of its own."""
    root = tmp_path_factory.mktemp("volumes")
    for i in range(12):
        image, mask = example(i, 3)
        for kind, values in (("images", image * np.float32(10 ** (i % 4))), ("labels", 3 * mask)):
            (folder := root / f"{kind}{'Tr' if i < 9 else 'Ts'}").mkdir(exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(values, AFFINE), folder / f"case_{i}.nii.gz")
    (root / "dataset.json").write_text(
        json.dumps({"labels": {"3": "dim", "6": "<bright>"}, "modality": {"0": "MRI"}})
    )
    return root


def config_for(path, changes=None):
    return updated(load_config("segment"), {"data.path": str(path), **TINY, **(changes or {})})


@pytest.fixture(scope="module")
def segmenter(volumes, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("runs") / "segmenter"
    widecaps_jax.train_and_evaluate(config_for(volumes, {"train.epochs": 20}), workdir)
    return workdir


@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("{}.png", "{}_mask.png"),
        ("im{}.bmp", "im{}_1stHO.png"),
        ("img/img_{}.png", "ground_truth/gt_{}.tif"),
        ("imagesTr/x_{}_0000.png", "labelsTr/x_{}.png"),
        ("{}/image.png", "{}/mask.png"),
    ],
)
def test_masks_find_their_images(image_name, mask_name, tmp_path):
    whole = load_dataset(write(tmp_path, image_name, mask_name), target="mask").pooled()
    assert len(whole) == 6
    for scan, mask in zip(whole.images[:], whole.labels, strict=True):
        np.testing.assert_array_equal(scan.scaled[..., 0] // 90, mask)


@pytest.mark.parametrize(
    ("encode", "classes", "second"),
    [
        (lambda m: Image.fromarray(m == 1), ["background", "foreground"], 0),
        (lambda m: Image.fromarray(np.uint8(m == 1)), ["background", "foreground"], 0),
        (
            lambda m: Image.fromarray(np.uint8([0, 1, 255])[m]).convert("RGB"),
            ["background", "foreground"],
            -1,
        ),
        (lambda m: Image.fromarray(np.uint8([0, 128, 255])[m]), ["background", "128", "255"], 2),
        (with_palette, ["background", "1", "2"], 2),
        (
            lambda m: Image.fromarray(np.uint8([[0] * 3, [0, 9, 0], [9, 0, 0]])[m]),
            ["background", "#000900", "#090000"],
            2,
        ),
    ],
)
def test_masks_may_be_stored_in_any_usual_way(encode, classes, second, tmp_path):
    dataset = load_dataset(write(tmp_path, encode=encode), target="mask")
    assert dataset.class_names == classes
    image, mask = dataset.test.images[0].scaled[..., 0], dataset.test.labels[0]
    np.testing.assert_array_equal(mask, np.array([0, 1, second])[image // 90])


def test_what_does_not_pair_up_is_named_with_its_flag(tmp_path, volumes):
    def refusal(root):
        with pytest.raises(UserError, match=r"--config\.data\.(exclude|skip_bad_files)") as error:
            load_dataset(root, target="mask")
        return str(error.value)

    write(write(tmp_path / "two", "{}.png", "{}_first.png"), "{}.png", "{}_second.png")
    assert "*_second.png' for 0_first.png" in refusal(tmp_path / "two")
    assert len(load_dataset(tmp_path / "two", target="mask", exclude="*_second.png").pooled()) == 6
    (write(tmp_path / "lost") / "masks/3.png").unlink()
    assert "images/3.png" in refusal(tmp_path / "lost")
    Image.new("L", (5, 5)).save(tmp_path / "lost/masks/3.png")
    assert "masks/3.png is 5×5" in refusal(tmp_path / "lost")
    for name, affine in (("a", np.eye(4)), ("a_seg", np.diag([2, 1, 1, 1]))):
        (tmp_path / "moved").mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(example(0, 3)[1], affine), tmp_path / f"moved/{name}.nii")
    assert "different affines" in refusal(tmp_path / "moved")


def test_a_lone_cube_is_split_into_blocks_that_share_no_pixel(tmp_path):
    labels = np.random.default_rng(0).integers(0, 4, (64, 80))
    cube = np.arange(64 * 80.0).reshape(64, 80, 1) + np.arange(30)
    scipy.io.savemat(tmp_path / "scene_corrected.mat", {"scene": cube})
    scipy.io.savemat(tmp_path / "scene_gt.mat", {"gt": labels})
    dataset, info = datasets.load_for(config_for(tmp_path, {"data.window": (0, 6000)}))
    assert dataset.class_names == ["1", "2", "3"] and info.input_shape == (8, 8, 30)
    seen = [
        np.concatenate([x.scaled[..., 0].ravel() for x in s.images])
        for s in dataset.splits.values()
    ]
    assert len(np.unique(np.concatenate(seen))) == sum(map(len, seen)) == labels.size


@pytest.mark.parametrize("rank", [2, 3])
def test_patches_move_image_and_mask_together_and_favour_the_foreground(rank):
    mask = np.zeros((60,) * rank, np.int16)
    mask[(slice(20, 28),) * rank] = 2
    scans = np.array([Scan(np.float32(mask[..., None]), (2.0, *[1.0] * (rank - 1)))])
    split = widecaps_jax.data.Split(scans, widecaps_jax.data.dataset.ragged([mask]))
    patch, moves = patches.Patch((16,) * rank, (1.0,) * rank), patches.Moves(2, True, 30, 0.7)
    batch = patches.PatchBatches(split, 40, 0, slice(None), patch, moves, 40).at(3)
    assert set(np.unique(batch.labels)) <= {-1, 0, 2}
    assert np.mean((batch.images[..., 0] > 1) != (batch.labels == 2)) < 0.02
    assert np.mean((batch.labels == 2).reshape(40, -1).any(1)) > 0.4


@pytest.mark.parametrize("grid", [(5, 7), (8, 8), (37, 20), (9, 21, 4)])
def test_windows_put_every_pixel_back_where_it_was(grid):
    truth, rank = np.random.default_rng(0).integers(0, 3, grid), len(grid)
    windows = patches.Windows(
        Scan(np.eye(3)[truth], (1,) * rank), patches.Patch((8,) * rank, (1,) * rank)
    )
    np.testing.assert_array_equal(windows.mask([windows[np.arange(len(windows))]]), truth)


# From `python -m experiments.check_overlap`, which asks MONAI.
MONAI = json.loads((helpers.ROOT / "tests/fixtures/monai_metrics.json").read_text())


@pytest.mark.parametrize("rank", [2, 3])
def test_the_metrics_are_monais(rank):
    from experiments import check_overlap

    truth, predicted, spacing = check_overlap.case(rank)
    found = overlap.measured(truth, predicted, [[1], [2]], spacing)[0]
    np.testing.assert_allclose(found, MONAI[str(rank)], rtol=1e-5)


def test_a_missed_class_does_not_flatter_and_unlabelled_pixels_do_not_count():
    truth, predicted = np.array([[1, 0, -1, 3]] * 3), np.array([[0, 0, 3, 3]] * 3)
    expected = [[0, np.nan, 1], [0, np.nan, 1], [5, np.nan, 0]]
    np.testing.assert_array_equal(
        overlap.measured(truth, predicted, [[1], [2], [3]], (1, 1))[0], expected
    )


def test_a_run_learns_and_is_scored_by_class(segmenter, volumes, cli):
    result = json.loads((segmenter / "result.json").read_text())
    assert result["test_dice"] > 0.8 and result["test_hausdorff_95"] >= 0
    for flags in ([], [f"--data={volumes}"]):
        scores = json.loads(cli("eval", f"--model={segmenter}", "--json", *flags)[1])
        assert scores["dice"] == pytest.approx(result["test_dice"], abs=1e-3)
    assert [entry["name"] for entry in scores["classes"]] == ["dim", "<bright>"]
    page = (segmenter / "report.html").read_text()
    assert "worst: Dice" in page and "<bright>" not in page


def test_a_predicted_mask_lies_on_its_scan_however_that_is_stored(
    segmenter, volumes, tmp_path, cli
):
    scan = nibabel.load(volumes / "imagesTs/case_9.nii.gz")
    turn = [[2, -1], [0, 1], [1, -1]]
    nibabel.save(scan.as_reoriented(turn), tmp_path / "turned.nii")
    inputs = [scan.get_filename(), tmp_path / "turned.nii"]
    assert cli("predict", f"--model={segmenter}", f"--out={tmp_path}/out", *inputs)[0] == 0
    first, second = (nibabel.load(tmp_path / f"out/{name}.nii.gz") for name in ("case_9", "turned"))
    np.testing.assert_array_equal(first.affine, scan.affine)
    np.testing.assert_array_equal(first.as_reoriented(turn).dataobj, second.dataobj)
    assert np.mean(first.get_fdata() == 3 * example(9, 3)[1]) > 0.97
    status, _, err = cli("predict", f"--model={segmenter}", f"--out={volumes}/imagesTs", inputs[0])
    assert status == 2 and "which this command reads" in err
    assert cli("explain", f"--model={segmenter}", f"--out={tmp_path}/a.png", inputs[0])[0] == 0


def test_an_inverted_scan_draws_a_warning(segmenter, caplog):
    model, scans = widecaps_jax.load(segmenter), [example(i, 3)[0][..., None] for i in (20, 21)]
    model.predict(scans)
    assert "unlike" not in caplog.text
    model.predict([255 - scan for scan in scans])
    assert caplog.text.count("unlike the training volumes") == 1


def test_an_exported_model_takes_stored_values_of_any_size(segmenter, tmp_path):
    model = widecaps_jax.load(segmenter)
    model.export(tmp_path / "a.onnx")
    scan = 1000 * np.float32(example(0, 3)[0][None, :8, :8, :8, None]).repeat(2, 1)
    [found] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": scan})
    pixels = (scan - scan.min()) / np.ptp(scan)
    helpers.assert_close(found, np.asarray(model.apply(model.variables, pixels).classes.activation))


@pytest.mark.reports
def test_a_stopped_run_resumes_exactly_and_folds_are_pooled(tmp_path, cli):
    write(tmp_path / "data", encode=with_palette)
    changes = {**TINY, "train.epochs": 2, "data.path": tmp_path / "data", "data.folds": 2}
    flags = ["--config=segment:unet", *(f"--config.{k}={v}" for k, v in changes.items())]
    result = json.loads(cli("crossval", *flags, f"--workdir={tmp_path}/folds", "--json")[1])
    assert result["pooled"]["test_examples"] == 6 and "test_dice_std" in result
    assert cli(*flags, f"--workdir={tmp_path}/run", "--config.train.stop_after_steps=1")[0] == 0
    assert cli(f"--config={tmp_path}/run")[0] == 0
    np.testing.assert_equal(*(helpers.weights(tmp_path / run) for run in ("run", "folds/fold-0")))
    cli("predict", f"--model={tmp_path}/run", f"--out={tmp_path}/out", tmp_path / "data/images")
    with Image.open(tmp_path / "out/0.png") as mask:
        assert (mask.mode, mask.size[::-1]) == ("P", example(0)[1].shape)


def test_a_lone_scene_is_scored_over_all_its_pixels_and_trains_for_2000_steps(tmp_path):
    labels = np.random.default_rng(0).integers(0, 4, (64, 80))
    np.save(tmp_path / "scene.npy", np.eye(6)[labels])
    np.save(tmp_path / "scene_gt.npy", labels)
    config = config_for(tmp_path, {"train.epochs": None, "train.batch_size": None})
    experiment = prepare(config)
    assert experiment.total_steps >= 2000
    target, test = experiment.info.task, experiment.dataset.test

    def forward(windows):
        logits = windows[np.arange(len(windows))][..., 1:4]
        yield np.where(logits[..., 2:] > 0, [1, 0, 0], logits)  # The third class is always missed.

    scores = target.score(target.answers(forward, test, True, Detail.usual), config)
    truth = np.concatenate([mask[mask >= 0] for mask in test.labels])
    said = truth % 2
    assert scores["overall_accuracy"] == pytest.approx(np.mean(said == truth))
    assert scores["average_accuracy"] == pytest.approx(2 / 3)
    assert scores["kappa"] == pytest.approx(metrics.cohen_kappa_score(truth, said))
    assert scores["dice"] == pytest.approx(metrics.f1_score(truth, said, average="macro"))


def test_predict_replaces_only_masks_that_it_wrote(segmenter, volumes, tmp_path, cli):
    data = shutil.copytree(volumes, tmp_path / "data")
    before, flags = helpers.snapshot(data), ("predict", f"--model={segmenter}", data / "imagesTs")
    status, _, err = cli(*flags, f"--out={data}/labelsTs")
    assert status == 2 and "not as widecaps wrote it" in err and helpers.snapshot(data) == before
    assert [cli(*flags, f"--out={tmp_path}/new")[0] for _ in range(2)] == [0, 0]
    (tmp_path / "new/case_9.nii.gz").write_bytes(b"corrected by hand")
    assert cli(*flags, f"--out={tmp_path}/new")[0] == 2


def test_a_dim_scan_or_one_with_a_hot_voxel_is_segmented_alike(segmenter):
    model, image = widecaps_jax.load(segmenter), example(0, 3)[0]
    hot = image.astype("f4")
    hot[0, 0, 0] = 1e6
    expected, *others = (model.predict([x])[0] for x in (image * 7.0, image // 8, hot))
    assert expected.any() and all(np.mean(mask == expected) > 0.99 for mask in others)


@pytest.mark.parametrize(
    "colours", [[[0, 0, 0], [0, 9, 0], [9, 0, 0]], [[0, 0, 0, 0], [0, 0, 0, 255]]]
)
def test_a_mask_is_written_in_the_colours_that_it_was_read_in(colours, tmp_path):
    def encode(mask):
        return Image.fromarray(np.uint8(colours)[mask % len(colours)])

    dataset = load_dataset(write(tmp_path, encode=encode), target="mask")
    values, indices = np.array(dataset.coding["values"]), dataset.test.labels[0]
    _, content = scans.encoded(values[indices], scans.Stored(indices), dataset.coding["palette"])
    original = tmp_path / dataset.test.files[0].replace("images", "masks")
    np.testing.assert_array_equal(Image.open(io.BytesIO(content)), Image.open(original))


def test_a_scan_of_half_the_spacing_is_seen_at_the_patches_own():
    mask = np.zeros((40, 48), np.uint8)
    mask[8:24, 12:36] = 1
    windows = patches.Windows(Scan(mask[..., None], (0.5, 0.5)), patches.Patch((8, 8), (1, 1)))
    seen = windows[np.arange(len(windows))]
    logits = [np.concatenate([1 - seen, seen], -1)]
    assert len(windows) == 12 and seen.shape[1:] == (8, 8, 1)
    assert (windows.mask(logits) != mask).mean() < 0.01
    np.testing.assert_array_equal(windows.filled(logits, 2).argmax(-1), windows.mask(logits))


def test_a_patch_that_is_left_open_fits_the_examples(tmp_path):
    task = datasets.load_for(config_for(write(tmp_path), {"data.patch_size": None}))[1].task
    assert set(task.patch.size) <= {8, 16} and task.repeats > 1
