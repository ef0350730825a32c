"""Reading a folder of PNG files: ours, first and second time, beside a plain Pillow loop."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from widecaps_jax.data import load_dataset
from widecaps_jax.studies.typeset import markdown

_READ = """
import sys, time
start = time.perf_counter()
from widecaps_jax.data import load_dataset
dataset = load_dataset(sys.argv[1])
seconds = time.perf_counter() - start
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print(seconds, peak * 1024, *(split.images.sum(dtype="u8") for split in dataset.splits.values()))
"""


def _write_folders(source: str, once: Path, tenfold: Path) -> list[int]:
    """The larger folder has ten hard links to each file. Returns the splits' pixel sums."""
    dataset = load_dataset(source)
    for name, split in dataset.splits.items():
        for root in (once, tenfold):
            for label in range(len(dataset.class_names)):
                (root / name / str(label)).mkdir(parents=True)
        for i, (image, label) in enumerate(zip(split.images, split.labels, strict=True)):
            path = f"{once}/{name}/{label}/{i}.png"
            Image.fromarray(image.squeeze()).save(path)
            for copy in range(10):
                os.link(path, f"{tenfold}/{name}/{label}/{i}-{copy}.png")
    return [int(split.images.sum(dtype="u8")) for split in dataset.splits.values()]


def _ours(folder: Path, cache: Path, sums: list[int]) -> tuple[float, float]:
    """Seconds and peak bytes, in a new process."""
    environment = {**os.environ, "WIDECAPS_CACHE": str(cache)}
    seconds, peak, *found = subprocess.check_output(
        [sys.executable, "-c", _READ, folder], env=environment
    ).split()
    if list(map(int, found)) != sums:
        raise SystemExit(f"The pixel sums are {found}, not {sums}.")
    return float(seconds), float(peak)


def _pillow(folder: Path) -> float:
    start = time.perf_counter()
    np.stack([np.asarray(Image.open(path)) for path in sorted(folder.rglob("*.png"))])
    return time.perf_counter() - start


def run(path: str, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        once, tenfold = Path(scratch, "once"), Path(scratch, "tenfold")
        sums = _write_folders(path, once, tenfold)
        rows: dict[str, list[tuple[float, float]]] = {
            "Plain Pillow loop": [],
            "First read": [],
            "Second read": [],
        }
        for i in range(rounds):
            rows["Plain Pillow loop"].append((_pillow(once), 0))
            for name in ("First read", "Second read"):
                rows[name].append(_ours(once, Path(scratch, f"cache{i}"), sums))
        for name in ("First read, ×10 images", "Second read, ×10 images"):
            rows[name] = [_ours(tenfold, Path(scratch, "cache"), [10 * total for total in sums])]
    print(f"\nPixel sums: {' and '.join(f'{total:,}' for total in sums)}.\n")
    medians = {name: np.median(values, axis=0) for name, values in rows.items()}
    lines = [
        [name, f"{seconds:.1f}", f"{peak / 1e6:.0f}" if peak else ""]
        for name, (seconds, peak) in medians.items()
    ]
    print(markdown([["Task", "Seconds", "Peak MB"], *lines]), end="")
