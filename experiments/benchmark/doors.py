"""What users call, each against the least that it could cost."""

import json
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

from experiments.benchmark.processes import PROGRAM, python
from widecaps_jax.studies.typeset import markdown

_FITS = """
import time, numpy as np
from widecaps_jax import CapsuleClassifier
for seed in range(2):
    x, start = np.random.default_rng(seed).normal(size=(200, 16, 16)), time.perf_counter()
    CapsuleClassifier(epochs=1).fit(x, np.arange(200) % 2)
    print(time.perf_counter() - start)
"""
_EVAL = """
import sys
from widecaps_jax import main
from widecaps_jax.tasks import overlap
if sys.argv.pop() == "without":
    overlap.hausdorff_95 = lambda *_: 0.0
sys.exit(main.main())
"""


def _noise(folder: Path, count: int) -> Path:
    folder.mkdir()
    for i, image in enumerate(np.random.default_rng(0).integers(0, 256, (count, 32, 32), "u1")):
        Image.fromarray(image).save(folder / f"{i}.png")
    return folder


def fit(root: Path, rounds: int) -> tuple[str, float, float]:
    first, second = map(float, python("-c", _FITS).printed.split())
    return "A second small fit, against the first (s)", second, first


def start(root: Path, rounds: int) -> tuple[str, float, float]:
    predict = (*PROGRAM, "predict", "--model=pretrained:cifar10_cpu", _noise(root / "one", 1))
    sides = (predict, ("-c", "import jax, flax.linen"))
    seconds = [[python(*side).seconds for side in sides] for _ in range(rounds + 1)][1:]
    return "predict of one image, against importing JAX and Flax (s)", *np.median(seconds, 0)


def again(root: Path, rounds: int) -> tuple[str, float, float]:
    model = f"--workdir={root / 'shapes'}"
    python(*PROGRAM, "--config=segment:sample", "--config.train.stop_after_steps=1", model)
    predict = (*PROGRAM, "predict", model)
    python(*predict, f"--out={root / 'warm'}", _noise(root / "few", 2))
    many = _noise(root / "many", 3000)
    first, second = (python(*predict, f"--out={root / 'masks'}", many).seconds for _ in range(2))
    return "predict of 3,000 masks into a folder again, against the first time (s)", second, first


def scan(root: Path, rounds: int) -> tuple[str, float, float]:
    """Two organs that span most of the scan."""
    x, y, z = np.ogrid[-1:1:512j, -1:1:512j, -1:1:300j]
    mask = np.where(x * x + y * y + z * z < 0.9, np.uint8(1) + (y > 0), np.uint8(0))
    for folder, values in (("imagesTr", 300 * mask.astype(np.int16)), ("labelsTr", mask)):
        (root / "ct" / folder).mkdir(parents=True)
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), root / "ct" / folder / "a.nii")
    names = dict(enumerate(("background", "Anterior", "Posterior")))
    (root / "ct" / "dataset.json").write_text(json.dumps({"labels": names}))
    flags = ("eval", "--model=pretrained:hippocampus", f"--data={root / 'ct'}")
    peaks = (python("-c", _EVAL, *flags, side).peak_bytes / 2**30 for side in ("with", "without"))
    return "eval of a 512×512×300 scan, against no Hausdorff distance (GB)", *peaks


def run(names: list[str], rounds: int) -> None:
    lines = [["Door", "Ours", "Against", "Ratio"]]
    for door in (fit, start, again, scan):
        if door.__name__ in names or not names:
            with tempfile.TemporaryDirectory() as scratch:
                name, ours, least = door(Path(scratch), rounds)
            lines.append([name, f"{ours:.2f}", f"{least:.2f}", f"{ours / least:.2f}"])
    print(markdown(lines), flush=True)
