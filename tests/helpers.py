import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np

from widecaps_jax.config import load_config, updated
from widecaps_jax.runs import checkpoints, metrics_log

ROOT = Path(__file__).parents[1]
MICRO = ROOT / "tests" / "micro.py"
CLASS_NAMES = ["<script>", "$x_1$", "=1+1"]
STEPS = 24  # Of the micro config on the stripes.
# Long enough to learn. Saving as often as the micro config does would take most of the time.
LONGER = {"train.epochs": 12, "train.checkpoint_every_steps": 1000, "train.log_every_steps": 20}
NO_STAGES = {"model.depths": (), "model.widths": (), "model.strides": ()}
# For tests of processes, each of which has to trace and compile its own step.
BARE = NO_STAGES | {"model.attention_capsules": False, "model.routing": "uniform"}


def stripes(count, seed):
    """Noisy rows, columns and plain grey."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    rows = np.tile(np.arange(8)[:, None] % 2 * 150, 8)
    patterns = np.stack([rows, rows.T, np.full((8, 8), 75)])
    return (patterns[labels] + rng.integers(0, 100, (count, 8, 8))).astype(np.uint8)[
        ..., None
    ], labels


def write_stripes(path, names=CLASS_NAMES):
    """37 test images: no batch size divides them."""
    (x, y), (x_test, y_test) = stripes(96, 0), stripes(37, 1)
    np.savez(path, x_train=x, y_train=y, x_test=x_test, y_test=y_test, class_names=names)
    return path


def micro(data_path, changes=None):
    return updated(load_config(MICRO), {"data.path": str(data_path), **(changes or {})})


def train_flags(data_path, workdir, changes=None):
    changes = {"data.path": data_path, **(changes or {})}
    return [
        f"--config={MICRO}",
        f"--workdir={workdir}",
        *(f"--config.{k}={v}" for k, v in changes.items()),
    ]


def start(arguments, devices=1, prefix=(), **environment):
    """The command line, as a process of its own."""
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", "widecaps_jax.main", *map(str, arguments)],
        env={**os.environ, "JAX_NUM_CPU_DEVICES": str(devices), **environment},
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.01)


def weights(workdir):
    arrays = checkpoints.Checkpoints(Path(workdir)).latest()
    del arrays["seconds"]
    return arrays


def logged_steps(workdir):
    return [line["step"] for line in metrics_log.read_lines(Path(workdir))]


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file()
    }


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def assert_close(found, expected, tolerance=1e-4):
    """Leaf by leaf, relative to each leaf's largest value (or to 0.01, if that is more)."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for (path, a), b in zip(
        jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True
    ):
        limit = tolerance * max(np.abs(b).max(), 0.01)
        np.testing.assert_allclose(a, b, rtol=0, atol=limit, err_msg=jax.tree_util.keystr(path))


def shaken(shapes, seed=0):
    """Random variables of these shapes, with none at a special value such as zero."""
    rng = np.random.default_rng(seed)

    def leaf(path, x):
        if getattr(path[-1], "key", None) in ("var", "scale"):
            return rng.uniform(0.5, 1.5, x.shape).astype(np.float32)
        return rng.normal(0, 0.3, x.shape).astype(np.float32)

    return jax.tree.map_with_path(leaf, shapes)
