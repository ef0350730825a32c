"""Runs the README, the first steps and the notebook as they are written. `make test-tutorials`."""

import json
import os
import re
import subprocess
import sys

import nbclient
import nbformat
import pytest
from PIL import Image

from tests.helpers import ROOT

# As a user has it: one device, with XLA's optimiser on.
USUAL = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_", "JAX_NUM"))}
USUAL["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), USUAL["PATH"]])


def run_blocks(page, folder):
    """What they print. `make` has brought us here already."""
    (folder / "experiments").symlink_to(ROOT / "experiments")
    printed, text = "", (ROOT / page).read_text(encoding="utf-8")
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if not code.startswith("make "):
            command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            done = subprocess.run(command, cwd=folder, env=USUAL, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            printed += done.stdout + (done.stderr if "|| true" in code else "")
    return printed


def test_the_readme(tmp_path):
    assert float(run_blocks("README.md", tmp_path)) > 0.9


def test_the_first_steps(tmp_path):
    printed = run_blocks("docs/first-steps.md", tmp_path)
    assert "digits/3/3.png,3," in printed and "| Difference | p |" in printed
    assert json.loads((tmp_path / "runs/shapes/result.json").read_text())["test_dice"] > 0.8
    assert "--config.data.label_column=pitch" in printed
    assert json.loads((tmp_path / "runs/waves/result.json").read_text())["test_accuracy"] > 0.9
    mask = Image.open(tmp_path / "masks/shapes.png")
    assert [mask.getpixel(point) for point in ((2, 2), (23, 21), (66, 40))] == [0, 1, 2]
    assert (tmp_path / "runs/routers/table.tex").exists() and "| Loss |" not in printed


def test_the_notebook(tmp_path, monkeypatch):
    for name in os.environ.keys() - USUAL.keys():
        monkeypatch.delenv(name)
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    results = [output.data for output in outputs if output.output_type == "execute_result"]
    assert float(results[0]["text/plain"]) == pytest.approx(0.97, abs=0.03)
    assert "image/png" in results[1] and "100% |" in str(outputs)
