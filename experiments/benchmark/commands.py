"""Whole commands, timed as a user meets them."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image

from experiments.benchmark.processes import PROGRAM, Timed, python
from widecaps_jax.data import load_dataset, named
from widecaps_jax.studies.typeset import markdown


def _timed(cache: Path, *arguments: Any, until: str | None = None) -> Timed:
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment["WIDECAPS_CACHE"] = str(cache)
    return python(*PROGRAM, *arguments, environment=environment, until=until)


def run() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root, rows = Path(scratch), []
        images = load_dataset(named.fetch(named.SAMPLE)).test.images
        for count in (1, 1000, 10_000):
            (root / str(count)).mkdir()
            for i in range(count):
                Image.fromarray(images[i % len(images), ..., 0]).save(
                    root / str(count) / f"{i}.png"
                )
        one_step = ["--config=quickstart", "--config.train.stop_after_steps=1"]
        for name in ("empty cache", "filled cache"):
            rows.append(
                (
                    f"Quickstart to its first step, {name}",
                    _timed(root / "a", *one_step, f"--workdir={root / name}", until="step 1/"),
                )
            )
        workdir = f"--workdir={root / 'run'}"
        rows.append(
            ("Whole quickstart, empty cache", _timed(root / "b", "--config=quickstart", workdir))
        )
        sweep = ["sweep", "--config=quickstart", "--config.train.epochs=1"]
        sweep += ["--config.data.train_limit=256", "--config.train.batch_size=64"]
        six = ["--over=seed=0,1,2", "--over=optimizer.learning_rate=0.01,0.02"]
        for name, over in (("one run", ["--over=seed=0"]), ("six runs", six)):
            shutil.copytree(root / "b" / "kernels", root / name / "kernels")
            timed = _timed(root / name, *sweep, *over, f"--workdir={root / name / 'sweep'}")
            rows.append((f"A sweep of {name} of four steps, only the kernels built", timed))
        rows.append(("--help", _timed(root / "b", "--help")))
        _timed(root / "b", "predict", workdir, root / "1")
        rows += [
            (f"Predict {n:,}, filled cache", _timed(root / "b", "predict", workdir, root / str(n)))
            for n in (1, 1000, 10_000)
        ]
        lines = [
            [name, f"{seconds:.1f}", f"{peak / 1e6:.0f}" if "Predict" in name else ""]
            for name, (seconds, peak, _) in rows
        ]
        print("\n" + markdown([["Command", "Seconds", "Peak MB"], *lines]), flush=True)
