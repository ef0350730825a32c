"""Whether a sweep's stored rows are of the runs that it is now asked for."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from ml_collections import ConfigDict

from widecaps_jax import errors, text
from widecaps_jax.config import values
from widecaps_jax.data import loading
from widecaps_jax.experiment import pretrained
from widecaps_jax.models import hub
from widecaps_jax.runs import datasets, lineage, migrate
from widecaps_jax.runs.data_info import DataInfo
from widecaps_jax.runs.run_folder import RunFolder
from widecaps_jax.studies import results
from widecaps_jax.studies.grid import VARIANT, Cell

_CHANGES = {
    "groups_digest": "other data: {} has other groups or images",
    "data_digest": "other data: {} holds other images or labels",
    "classes_digest": "other data: {} has other class names",
    "start_digest": "other weights: train.init_from has changed",
    "backbone_digest": "other weights: model.backbone has changed",
}
_DATA = ("data_digest", "groups_digest", "classes_digest")


def _group(keys: results.Row, names: list[str]) -> list[str]:
    return [text.one_line(keys[name]).strip() for name in names if name != "seed"]


def _code_in(cell: str) -> dict[str, str]:
    entries = (entry.rpartition("=") for entry in cell.split(" | ") if entry)
    return {name: digest for name, _, digest in entries}


def code_column(cell: Cell) -> str:
    return " | ".join(f"{name}={digest}" for name, digest in cell.code.items())


def input_columns(info: DataInfo, config: ConfigDict) -> results.Row:
    """Digests of what a run was made from. The letters keep spreadsheets from seeing numbers."""
    layout = config.model.backbone_layout
    digests = {
        "data_digest": ("d", info.digest),
        "classes_digest": ("n", info.names_digest),
        "groups_digest": ("g", info.group_digest),
        "start_digest": ("w", info.start_digest),
        "backbone_digest": ("b", layout and hub.Layout.parse(layout).digest),
    }
    return {name: letter + digest[:12] for name, (letter, digest) in digests.items() if digest}


class Infos:
    """Tells what a config's data is, and reads it once for all the configs that name it alike."""

    def __init__(self) -> None:
        self._known: dict[str, DataInfo | errors.UserError] = {}

    def __call__(self, config: ConfigDict) -> DataInfo:
        if (key := repr(values.flatten(config.data))) not in self._known:
            try:
                self._known[key] = datasets.load_for(config)[1]
            except errors.UserError as error:  # A refusal may cost a whole reading too.
                self._known[key] = error
        if isinstance(known := self._known[key], errors.UserError):
            raise known
        return known


class _Checker:
    """Unless the sweep `grows`, an older row need only fit its own release's reading."""

    def __init__(self, workdir: Path, grows: bool, info: Infos) -> None:
        self._workdir, self._grows, self.info = workdir, grows, info
        self._read: dict[str, results.Row] = {}

    def inputs(self, config: ConfigDict) -> results.Row:
        """As they are now. Weights that are gone, and the Hub's, have no column."""
        source, backbone = config.train.init_from, config.model.backbone
        if (key := repr((values.flatten(config.data), source, backbone))) not in self._read:
            info = self.info(config)
            info = dataclasses.replace(info, start_digest=source and lineage.start_digest(source))
            is_local = not source and Path(backbone).expanduser().is_dir()
            config = pretrained.with_layout(config, resumed=False, used=is_local)
            self._read[key] = input_columns(info, config)
        return self._read[key]

    def input_changes(self, row: results.Row, config: ConfigDict) -> Iterator[str]:
        """Where a row lacks a digest, its run's folder tells, if that is still there."""
        source, folder = config.data.path or config.data.name, self._workdir / "runs" / row["run"]
        as_then = migrate.is_older_row(row) and not self._grows and bool(RunFolder(folder).info())
        if as_then and not migrate.is_first_format(row):
            with contextlib.suppress(errors.UserError):  # The data may now be a question.
                as_then = any(row.get(k) != x for k, x in self.inputs(config).items() if k in _DATA)
        now = self.inputs(config) if row.get("data_digest") and not as_then else {}
        for column, change in _CHANGES.items():
            if row.get(column) and now.get(column, row[column]) != row[column]:
                yield change.format(source)
        may_lack = not now or ("groups_digest" in now and not row.get("groups_digest"))
        if may_lack and RunFolder(folder).info():
            record = RunFolder(folder).record()
            where = {"data.path": config.data.path, "data.name": config.data.name}
            _, info = datasets.load_for(values.updated(record.config, where), stored=record.info)
            yield from (f"other data: {c}" for c in info.changes_from(record.info, source))

    def changes(self, row: results.Row, cell: Cell) -> Iterator[str]:
        """`cell` differs from the row's own in its seed at most."""
        cell = cell.changed({"seed": int(float(row["seed"]))} if "seed" in cell.keys else {})
        if not cell.made(row):
            yield "another config"
        if row.get("code") or not migrate.is_older_row(row):  # Older rows may have recorded none.
            old, new = _code_in(row.get("code", "")), _code_in(text.one_line(code_column(cell)))
            if changed := sorted({name for name, _ in old.items() ^ new.items()}):
                yield f"other code: {errors.listed(changed)} changed"
        yield from self.input_changes(row, cell.config)

    def misfits(self, row: results.Row, cells: list[Cell], names: list[str]) -> Iterator[str]:
        """For a row that none of the cells would make, but that will stand in their table."""
        if row.get("shared_digest") and cells[0].shared_digest and not migrate.is_first_format(row):
            is_other = row["shared_digest"] != cells[0].shared_digest
            peers = [cell for cell in cells if cell.varied_inputs == row["varied_inputs"]]
        else:
            config = migrate.row_config(row, names, cells[0].config)
            is_other = config is not None and not Cell({}, config).made(row)
            varies = any(name in ("config", VARIANT) or name.startswith("data.") for name in names)
            peers = [] if varies else cells
        if is_other:
            yield "another config, which differs in more than the swept keys"
        old = _code_in(row.get("code", ""))
        new = {k: v for c in cells for k, v in _code_in(text.one_line(code_column(c))).items()}
        if changed := sorted(name for name in old.keys() & new.keys() if old[name] != new[name]):
            yield f"other code: {errors.listed(changed)} changed"
        if peers and row.get("data_digest"):
            yield from self.input_changes(row, peers[0].config)


def _refuse_other_rules(rows: list[results.Row], cells: list[Cell], checker: _Checker) -> None:
    """New runs would not get the groups, the folds or the defaults of an earlier release."""
    done = {row["run"] for row in rows}
    pending = [cell.config for cell in cells if cell.name not in done]
    changed = []
    for config in pending if any(map(migrate.is_older_row, rows)) else ():
        changed += migrate.changed_defaults(config, checker.info(config).noun)
    divided = [config for config in pending if config.data.folds or config.data.group_by is None]
    is_mixed = not all(row.get("shared_digest") or row.get("groups_digest") for row in rows)
    if divided and is_mixed and "groups_digest" in checker.inputs(divided[0]):
        cause = "divided groups in another way"
    elif changed:
        cause = f"had another default for {changed[0]}"
    else:
        return
    raise errors.UserError(
        f"This sweep began with a release that {cause}, so new runs would not compare with its "
        "rows. Choose another --workdir."
    )


def check_data(rows: list[results.Row], config: ConfigDict) -> None:
    """Refuses data other than what these rows, which ship with the package, were made from."""
    digest = f"d{datasets.read(config).digest()[:12]}"
    if any(row["data_digest"] != digest for row in rows):
        raise errors.UserError(
            f"{config.data.path} is not the {config.data.name} that the stored rows were trained "
            "on: its images, labels or their order differ. Put the original files there, or leave "
            "--data out to download them."
        )


def check(cells: list[Cell], workdir: Path, infos: Infos) -> None:
    """Refuses a folder whose rows would be reused, averaged or tabled with unlike ones."""
    path = workdir / "results.csv"
    for spec in filter(None, {cell.config.data.path for cell in cells}):
        if not spec.startswith("tfds:") and not Path(loading.absolute(spec)).exists():
            raise errors.UserError(f"data.path={spec} does not exist.")
    if not cells or not (rows := results.read_rows(path)):
        return
    done = {row["run"] for row in rows if row["status"] == results.DONE}
    names = results.swept_keys(rows)
    checker = _Checker(workdir, any(c.name not in done for c in cells), infos)
    if set(names) != set(cells[0].keys):
        raise errors.UserError(
            f"{path} is a sweep over {', '.join(names)}. Choose another --workdir."
        )
    rows = [row for row in rows if row["status"] == results.DONE]
    for row in rows:
        alike = [cell for cell in cells if _group(cell.keys, names) == _group(row, names)]
        alike = [cell for cell in cells if cell.name == row["run"]] or alike
        changes = checker.changes(row, alike[0]) if alike else checker.misfits(row, cells, names)
        if change := next(changes, None):
            raise errors.UserError(
                f"{path} has the run {row['run']} from {change}. "
                "Undo the change, or choose another --workdir."
            )
    _refuse_other_rules(rows, cells, checker)
