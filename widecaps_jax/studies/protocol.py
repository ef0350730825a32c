"""The common protocol: its tasks, its rows, and the runs that they make."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from widecaps_jax import errors, losses
from widecaps_jax.config import load_config
from widecaps_jax.data import named
from widecaps_jax.studies import measures, results, runner
from widecaps_jax.studies.grid import VARIANT, Cell, Grid
from widecaps_jax.studies.search import Search

Changes = dict[str, Any]
STORED = Path(__file__).parent / "protocol_rows"
SEEDS, QUICK_SEEDS = range(5), range(3)
USER, UNIFORM = "yours", "uniform"


class Claim(NamedTuple):
    """A task of the protocol. `trial_epochs` is the length of the search's runs, if shorter."""

    config: str
    trial_epochs: int | None
    taken: tuple[measures.Measure, ...] = ()
    by: str = "validation_accuracy"
    changes: Mapping[str, Any] = {}


_SHORT: Changes = {"train.epochs": 3}
TASKS = {
    "rotated": Claim("rotated_mnist", 7),
    "upright": Claim("upright_fashion", 2, (measures.NETWORK, measures.TURNS, measures.ATTACKS)),
    "overlap": Claim("multimnist", 2, by="validation_labels_found"),
    "shots10": Claim("few_shots:10", None),
    "shots100": Claim("few_shots:100", None),
    "shifted": Claim("shifted_mnist", 2, (measures.AFFINE,)),
    "short_upright": Claim("upright_fashion", None, changes={**_SHORT, "data.train_limit": 10_000}),
    "short_rotated": Claim("rotated_mnist", None, changes=_SHORT),
}
# Each run of these sees about 30,000 images.
QUICK = ("short_upright", "short_rotated", "shots100")
WHOLE = tuple(name for name, task in TASKS.items() if not task.changes)

_COMMON: Changes = {"model.attention_capsules": False}
_CNN: Changes = {"model.routing": "none", "model.control": "matched"}
_CONTROLS = {"cross_entropy": "CNN", "margin": "CNN, margin", "spread": "CNN, spread"}
# Each row's changes, and the loss by which its control is chosen. A control has none.
ROWS: dict[str, tuple[Changes, str | None]] = {
    "fm": ({"model.routing": "fm"}, "cross_entropy"),
    "star": ({"model.routing": "star"}, "spread"),
    "dynamic": ({"model.routing": "dynamic"}, "margin"),
    # A third round makes it much worse on validation images: see the sweep router_health.
    "em": ({"model.routing": "em", "model.routing_options.iterations": 2}, "spread"),
    "attention": ({"model.routing": "attention"}, "margin"),
    "vb": ({"model.routing": "vb"}, "cross_entropy"),
    UNIFORM: ({"model.routing": "uniform"}, "margin"),
    "fm, p4": ({"model.routing": "fm", "model.symmetry": "p4"}, "cross_entropy"),
    **{name: ({**_CNN, "loss.name": loss}, None) for loss, name in _CONTROLS.items()},
    "CNN, p4": ({**_CNN, "loss.name": "cross_entropy", "model.symmetry": "p4"}, None),
}
_SMOKE: Changes = {
    "data.name": named.SAMPLE,
    "data.train_limit": 640,
    "data.test_limit": 200,
    "train.epochs": 2,
}


def flat(name: str) -> str:
    """The row of the same router with its couplings held equal."""
    return f"{name}, flat"


def control_of(loss: str | None, task: str) -> str:
    """The row without capsules that has this loss, or else the one with cross-entropy."""
    loss = "margin" if (loss, task) == ("spread", "overlap") else loss
    return _CONTROLS.get(loss or "", _CONTROLS["cross_entropy"])


def fitted(rows: Mapping[str, Changes], task: str) -> dict[str, Changes]:
    """With two labels an image, a loss in which the classes compete gives way to its kin."""
    return {
        name: changes | {"loss.name": losses.FOR_SEVERAL[changes["loss.name"]]}
        if task == "overlap" and changes.get("loss.name") in losses.FOR_SEVERAL
        else changes
        for name, changes in rows.items()
    }


def rows_for(task: str) -> dict[str, Changes]:
    """Our own. With two labels, the control with the spread loss would be that with the margin."""
    left_out = [_CONTROLS["spread"]] if task == "overlap" else []
    left_out += [] if task in WHOLE else ["fm, p4", "CNN, p4"]
    return {name: changes for name, (changes, _) in ROWS.items() if name not in left_out}


def search_of(task: str) -> Search:
    epochs, by = TASKS[task].trial_epochs, TASKS[task].by
    changes = {"train.epochs": epochs} if epochs else {"data.validation_limit": 2000}
    return Search(changes=changes, by=by)


def _data_in(folder: str, config: str) -> str:
    name = load_config(config).data.name
    if not (path := Path(folder, name).expanduser()).exists():
        raise errors.UserError(f"--data must hold mnist and fashion_mnist, and there is no {path}.")
    return str(path)


def cells(
    task: str, rows: Mapping[str, Changes], data: str | None = None, smoke: bool = False
) -> list[Cell]:
    """`data` is a folder with copies of the data sets, each under its name."""
    config = TASKS[task].config
    seeds = [0] if smoke else [*SEEDS] if task in WHOLE else [*QUICK_SEEDS]
    fixed = _COMMON | dict(TASKS[task].changes) | (_SMOKE if smoke else {})
    fixed |= {"data.path": _data_in(data, config)} if data and not smoke else {}
    return Grid(config, {"seed": seeds}, fitted(rows, task), fixed).cells({})


def run(task: str, chosen: list[Cell], workdir: Path, smoke: bool = False) -> int:
    """Returns how many runs failed."""
    taken = TASKS[task].taken
    if not smoke:
        return runner.run_cells(chosen, workdir / task, taken, search_of(task))
    brief = [measures.BRIEF_ATTACKS if m is measures.ATTACKS else m for m in taken]
    return runner.run_cells(chosen, workdir / task, brief, None)


def effort(task: str, with_search: bool) -> float:
    """The seconds that a run typically took us, and with it a search of three or four rates."""

    def typical(table: str) -> float:
        rows = results.read_rows(STORED / task / table)
        return statistics.median([float(row["seconds"]) for row in rows if row["seconds"]] or [1])

    return typical("results.csv") + with_search * 3.5 * typical("search/results.csv")


def finished(folder: Path, names: Sequence[str]) -> dict[str, list[results.Row]]:
    """The runs of these rows, by task."""
    stored = {task: results.read_rows(folder / task / "results.csv") for task in TASKS}
    return {
        task: [row for row in rows if row["status"] == results.DONE and row[VARIANT] in names]
        for task, rows in stored.items()
    }
