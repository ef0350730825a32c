"""Times `transfer` from an empty cache of features: on CIFAR-10, and one fold against five.

python -m experiments.time_transfer PATH_OF_CIFAR10 [BACKBONE]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from widecaps_jax.data import load_dataset


def seconds(scratch: Path, *arguments: str) -> float:
    for name in ("cache/features", "cache/compiled", "run"):
        shutil.rmtree(scratch / name, ignore_errors=True)
    command = [sys.executable, "-m", "widecaps_jax.main", *arguments, f"--workdir={scratch}/run"]
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | {"WIDECAPS_CACHE": f"{scratch}/cache"}, check=True)
    return time.perf_counter() - start


def main(cifar10: str, backbone: str = "hf:facebook/dinov2-small") -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, some = Path(name), load_dataset(cifar10).train.limited(1000, seed=0)
        np.savez(scratch / "some.npz", images=some.images, labels=some.labels)
        config = ["--config=transfer", f"--config.model.backbone={backbone}"]
        few = ["--config.data.shots=50", "--config.data.test_limit=2000"]
        whole = seconds(scratch, *config, f"--config.data.path={cifar10}", *few)
        config.append(f"--config.data.path={scratch}/some.npz")
        one = seconds(scratch, *config, "--config.data.folds=5")
        five = seconds(scratch, "crossval", *config, "--folds=5")
    print(f"CIFAR-10: {whole:.0f} s. One fold: {one:.0f} s. Five: {five:.0f} s, {five / one:.2f}×.")


if __name__ == "__main__":
    main(*sys.argv[1:])
