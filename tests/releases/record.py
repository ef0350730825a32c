"""Records what a release promises: its public names, and small things that it stored.

python -m tests.releases.record FOLDER

Run it once, from a checkout of the released commit. Never make a release's folder again: it stands
for what users have.
"""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

import widecaps_jax
from tests.releases import guessed

PUBLIC = ("", ".config", ".data", ".layers", ".losses", ".models", ".ops", ".routing")
SWEEP = ("--over=seed=0", "--config.train.epochs=1")
FOLDS = ("--folds=2", "--config.train.epochs=1", "--config.data.group_by=patient")
TUNED = ("--config.train.epochs=1", "--config.train.init_from=own")
ROUTER = """from widecaps_jax import routing


def route(votes):
    return routing.dynamic_routing(votes, 2)


route.loss = "margin"
"""


def widecaps(*arguments):
    command = [sys.executable, "-m", "widecaps_jax.main", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def arguments_of(function):
    """Those that may be given by position, in order, and then `*` and the others."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    named = [p for p in parameters if p.name not in ("parent", "name", "self")]
    by_position = [p.name for p in named if p.kind == p.POSITIONAL_OR_KEYWORD]
    return [*by_position, "*", *(p.name for p in named if p.kind == p.KEYWORD_ONLY)]


def public_names():
    for suffix in PUBLIC:
        try:
            module = import_module(f"widecaps_jax{suffix}")
        except ModuleNotFoundError:
            continue
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def dotted(config, prefix=""):
    for key, value in config.items():
        yield from dotted(value, f"{prefix}{key}.") if hasattr(value, "items") else [prefix + key]


def surface():
    usage = widecaps("--help")
    configs = Path(widecaps_jax.__file__).parents[1] / "configs"
    return {
        "names": {name: arguments_of(value) for name, value in public_names()},
        "keys": sorted(dotted(widecaps_jax.default_config())),
        "flags": sorted(set(re.findall(r"--[a-z_]+", usage))),
        "commands": sorted(re.findall(r"^  ([a-z][a-z-]+) (?:--|[A-Z])", usage, re.M)),
        "configs": sorted(path.stem for path in configs.glob("[!_]*.py")),
    }


def write_patients(path, stripes):
    """The training stripes with no split, as 30 patients of unequal sizes."""
    images, labels = stripes["x_train"], stripes["y_train"]
    patients = np.random.default_rng(0).permutation(len(labels)) ** 2 % 97 % 30
    np.savez_compressed(path, x=images, y=labels, patient=[f"P{i}" for i in patients])


def main(folder):
    """Works in a scratch folder whose name says nothing of the machine."""
    fixtures, micro = Path(__file__).parents[1] / "fixtures", Path(__file__).parents[1] / "micro.py"
    folder.mkdir(exist_ok=True)
    (folder / "surface.json").write_text(json.dumps(surface(), indent=0) + "\n")
    (scratch := Path("/tmp/release")).mkdir()
    os.chdir(scratch)
    shutil.copy(fixtures / "format1/stripes.npz", scratch)
    (scratch / "router.py").write_text(ROUTER)
    common = [f"--config={micro}", "--config.data.path=stripes.npz"]
    widecaps("sweep", *common, *SWEEP, "--workdir=sweep")
    widecaps(*common, SWEEP[1], "--config.model.routing=router.py:route", "--workdir=own")
    shutil.copy("router.py", "own")
    np.save(folder / "own.npy", widecaps_jax.load("own").predict(np.load("stripes.npz")["x_test"]))
    if "--model" in widecaps("--help"):
        widecaps("export", "--model=own", f"--out={folder / 'own.safetensors'}")
    write_patients("patients.npz", np.load("stripes.npz"))
    shutil.copy("patients.npz", folder)
    patients = [common[0], "--config.data.path=patients.npz"]
    widecaps("crossval", *patients, *FOLDS, "--workdir=crossval")
    stopped = ["--config.train.stop_after_steps=2", "--config.data.score_seen=True"]
    widecaps(*patients, *TUNED, *stopped, "--workdir=tuned")
    for case in guessed.CASES:
        name, (flags, inputs) = case.__name__, guessed.written(case, scratch)
        widecaps(common[0], *flags, "--config.train.stop_after_steps=2", f"--workdir={name}")
        np.save(folder / f"{name}.npy", widecaps_jax.load(name).logits(inputs))
    found = ["--config.data.path=groups_in_names_data", *FOLDS[:2]]
    widecaps("crossval", common[0], *found, "--workdir=found_folds")
    left_out = shutil.ignore_patterns(
        "report.html", "*.lock", "events.*", "table.*", "classes.*", "*.png", "*.pdf", "__*"
    )
    names = ["sweep", "own", "crossval", "tuned", "found_folds"]
    for name in [*names, *(case.__name__ for case in guessed.CASES)]:
        shutil.copytree(name, folder / name, ignore=left_out)
    (folder / "sweep/runs").rename(folder / "sweep_runs")  # Git ignores every `runs`.
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
