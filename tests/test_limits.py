"""Within the limits it works, and past them it says so: memory, disks, caches and odd text."""

import csv
import errno
import io
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest
from PIL import Image

from tests import helpers
from tests.helpers import finish, start, train_flags
from widecaps_jax import files
from widecaps_jax._fast import native
from widecaps_jax.analysis import report
from widecaps_jax.config import schema
from widecaps_jax.data import load_dataset
from widecaps_jax.routing import registry
from widecaps_jax.runs.checkpoints import Checkpoints
from widecaps_jax.studies import results

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Needs prlimit or /dev/full.")


@pytest.mark.reports
def test_a_failed_report_hides_no_result(run_copy, data_path, cli, monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    (run_copy / "report.html").unlink()
    monkeypatch.setattr(report, "write_report", fail)
    status, out, err = cli(*train_flags(data_path, run_copy))
    assert status == 0 and json.loads(out)["finished"] and "report failed" in err


@linux_only
def test_a_model_past_the_memory_limit_is_refused_from_its_shapes(data_path, tmp_path):
    flags = train_flags(data_path, tmp_path / "run", {"model.primary_types": 100_000})
    _, err = finish(start(flags, prefix=["prlimit", "--data=3000000000"]), 2)
    assert "than the 3.0 GB" in err and not (tmp_path / "run").exists()


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(helpers.stripes(1, 0)[0][0, ..., 0]).save(tmp_path / "image.png")
    return tmp_path / "image.png"


@linux_only
def test_a_full_standard_output_exits_2(trained, picture):
    command = [sys.executable, "-m", "widecaps_jax.main", "predict", f"--model={trained}", picture]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "No space left" in done.stderr
    assert "Traceback" not in done.stderr and "Exception ignored" not in done.stderr


@pytest.mark.parametrize("owner, name", [(Checkpoints, "save"), (results, "add_row")])
def test_a_sweep_on_a_full_disk_exits_2_and_goes_on_later(
    owner, name, data_path, tmp_path, cli, monkeypatch
):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    command = ("sweep", *train_flags(data_path, tmp_path, {"train.epochs": 1}), "--over=seed=0")
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, fail)
        status, _, err = cli(*command)
    assert status == 2 and "No space left" in err and not (tmp_path / "results.csv").exists()
    if name == "add_row":
        status, _, err = cli(*command)
        assert status == 0 and "finished already" in err


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WIDECAPS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_kernel_library_that_was_cut_short_is_built_again(kept, cache, tmp_path):
    (unit := tmp_path / "unit.cc").write_text("int answer() { return 42; }")
    library = native._build(unit)
    whole = library.read_bytes()
    library.write_bytes(whole[: int(kept * len(whole))])
    assert len(native._build(unit).read_bytes()) == len(whole)


def test_runs_that_start_together_build_a_kernel_library_once(cache, tmp_path, monkeypatch):
    (unit := tmp_path / "unit.cc").write_text("int answer() { return 42; }")
    (script := tmp_path / "slow.sh").write_text(f'echo >> {tmp_path}/builds; sleep 0.3; c++ "$@"')
    monkeypatch.setenv("CXX", f"sh {script}")
    with ThreadPoolExecutor() as pool:
        [library] = set(pool.map(native._build, [unit] * 3))
    assert library.exists() and (tmp_path / "builds").read_text() == "\n"


def test_a_damaged_compiled_program_is_replaced(tmp_path):
    program = (
        "from widecaps_jax import process; process.keep_compiled_code(); import jax; "
        "print(jax.jit(lambda x: x + 1)(1))"
    )
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def run():
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
        assert (done.stdout.strip(), done.stderr) == (b"2", b"")

    run()
    [entry] = tmp_path.glob("*-cache")
    entry.write_bytes(b"")
    run()
    assert entry.stat().st_size


@pytest.fixture
def archive(tmp_path):
    for i, (image, label) in enumerate(zip(*helpers.stripes(30, 0), strict=True)):
        (folder := tmp_path / "images" / f"class{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(folder / f"{i}.png")
    return shutil.make_archive(tmp_path / "data", "zip", tmp_path / "images")


def test_the_data_caches_mend_themselves(cache, archive):
    expected = load_dataset(archive).digest()
    [pixels] = cache.rglob("pixels.u8")
    pixels.write_bytes(bytes(pixels.stat().st_size))
    assert load_dataset(archive).digest() == expected
    next(cache.rglob("*.png")).unlink()
    assert load_dataset(archive).digest() == expected


def test_a_read_only_cache_that_holds_the_data_is_used(cache, archive, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    expected = load_dataset(archive).digest()
    for owner, name in ((Path, "mkdir"), (filelock, "FileLock"), (files, "atomic_path")):
        monkeypatch.setattr(owner, name, refuse)
    assert load_dataset(archive).digest() == expected


def test_control_characters_stay_in_one_cell_and_off_the_terminal(run_copy, picture, tmp_path, cli):
    names = ["a\r=1+1", "b\x1b[2J", "c\x07"]
    record = json.loads((run_copy / "config.json").read_text())
    (run_copy / "config.json").write_text(json.dumps(record | {"class_names": names}))
    odd = picture.rename(tmp_path / "x\r=cmd.png")
    _, out, _ = cli("predict", f"--model={run_copy}", "--top_k=3", odd)
    _, *rows = csv.reader(io.StringIO(out, newline=""))
    assert {tuple(row[:2]) for row in rows} == {
        (str(odd), name) for name in (names[0], r"b\x1b[2J", r"c\x07")
    }
    data = helpers.write_stripes(tmp_path / "odd.npz", names)
    for command in (("eval", f"--model={run_copy}", f"--data={data}"), ("eval", "--model=\x1b[2J")):
        _, out, err = cli(*command)
        assert r"\x1b[2J" in out + err and not set("\r\x1b\x07") & set(out + err)

    for name in names:
        results.add_row(tmp_path / "results.csv", {"run": name[0], "variant": name, "status": "x"})
    stored = [row["variant"] for row in results.read_rows(tmp_path / "results.csv")]
    assert stored == [r"a\r=1+1", r"b\x1b[2J", r"c\x07"]


@pytest.mark.parametrize(
    "flag, hint",
    [
        ("--epochs=3", "--config.train.epochs"),
        ("--batch-size=3", "--config.train.batch_size"),
        ("--workdri=x", "--workdir"),
        ("--gpu=0", None),
        ("--config.model.routing_iterations=2", "model.routing_options.iterations"),
        ("--config.model.iterations=2", "model.routing_options.iterations"),
        ("--config.train.epoch=2", "train.epochs"),
        ("--config.train.learning_rate=1", "optimizer.learning_rate"),
        ("--config.model.dropout=0.1", None),
        ("--config.model.num_layers=3", None),
    ],
)
def test_a_hint_is_right_or_absent(flag, hint, cli):
    status, _, err = cli("--config=quickstart", flag)
    assert status == 2 and (f"Did you mean {hint!r}" in err if hint else "Did you" not in err)


def test_the_hints_know_every_built_in_routers_options():
    found = {name for router in registry.BUILT_IN for name in registry.resolve(router).parameters()}
    assert found == set(schema.ROUTER_OPTIONS)
