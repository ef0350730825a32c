"""A run knows which files of the library were edited when it was trained."""

import json
import shutil

import pytest

import widecaps_jax
from tests import helpers
from widecaps_jax.runs import library_edits

EDITED = "models/widecaps.py"


@pytest.fixture
def edit(tmp_path):
    """Adds a line to the model's file, in a copy that stands for the library."""
    copy = tmp_path / "library"
    for name in library_edits._sources().files:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library_edits._PACKAGE / name, copy / name)
    original = (copy / EDITED).read_bytes()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library_edits, "_PACKAGE", copy)
        yield lambda line: (copy / EDITED).write_bytes(original + line)


def test_the_published_hashes_are_those_of_the_library():
    published = json.loads((helpers.ROOT / "widecaps_jax/runs/library.json").read_bytes())
    advice = "To publish this library, run: python -m widecaps_jax.runs.library_edits"
    assert published == library_edits._sources().hashes, advice


def test_a_run_does_not_stand_for_an_edited_network(run_copy, data_path, edit, cli):
    edit(b"idea = 1\n")
    status, out, err = cli(*helpers.train_flags(data_path, run_copy))
    assert (status, out) == (2, "") and f"{EDITED} changed. Choose another --workdir" in err
    [warning] = json.loads(cli("eval", f"--model={run_copy}", "--json")[1])["warnings"]
    assert EDITED in warning
    edit(b"")
    assert "finished already" in cli(*helpers.train_flags(data_path, run_copy))[2]


def test_a_run_keeps_its_edit_and_so_does_its_weights_file(data_path, tmp_path, edit, cli, caplog):
    edit(b"idea = 1\n")
    for steps in (1, 2):
        stop = {"train.stop_after_steps": steps}
        assert cli(*helpers.train_flags(data_path, tmp_path / "run", stop))[0] == 0
    assert (tmp_path / "run/code/library" / EDITED).read_text().endswith("idea = 1\n")
    widecaps_jax.load(tmp_path / "run").export(weights := tmp_path / "a.safetensors")
    widecaps_jax.load(weights)
    assert EDITED not in caplog.text
    edit(b"")
    widecaps_jax.load(weights)
    assert f"trained with another {EDITED}" in caplog.text


def test_a_sweep_does_not_reuse_rows_from_before_an_edit(data_path, tmp_path, edit, cli):
    flags = ["sweep", *helpers.train_flags(data_path, tmp_path / "sweep"), "--over=seed=0"]
    assert cli(*flags)[0] == 0
    edit(b"idea = 1\n")
    status, _, err = cli(*flags)
    assert status == 2 and f"other code: {EDITED} changed" in err


def test_a_run_of_an_earlier_release_resumes_with_a_warning(tmp_path, edit, cli):
    release = shutil.copytree(helpers.ROOT / "tests/fixtures/format1", tmp_path / "release")
    edit(b"idea = 1\n")
    changes = {"model.routing": f"{release}/own/router.py:route", "train.stop_after_steps": 7}
    status, _, err = cli(*helpers.train_flags(release / "stripes.npz", release / "own", changes))
    assert status == 0 and f"whether it began with your edits to {EDITED}" in err
