"""A run folder's `config.json` and `result.json`, its lock, and the rules for resuming it."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import json
import platform
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

import widecaps_jax
from widecaps_jax import errors, files, plugins
from widecaps_jax.config import adapt, schema, values
from widecaps_jax.data import table as example_table
from widecaps_jax.runs import checkpoints, frozen_backbone, migrate, own_code
from widecaps_jax.runs.data_info import DataInfo

FORMAT_VERSION = migrate.RUN_FORMATS[-1]
Result = dict[str, Any]
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
# A new run refuses a folder that holds any of these, since it would write over them.
_OUTPUTS = (
    *("checkpoints", "metrics.jsonl", "result.json", "predictions.csv", "report.html"),
    *("data.npz", "outcomes.npz", example_table.FILE, "figures", "diagnosis.json"),
)


class BusyError(errors.UserError):
    """Another process holds the folder."""


@dataclasses.dataclass(frozen=True)
class Record:
    """What `config.json` says about a run. `code` is None if that was not recorded.

    Two more belong to the weights, and lapse when training goes on: the `temperature` that was
    fitted to them, if any was, and how many `steps` they were trained for, if that is known.
    """

    config: ConfigDict
    info: DataInfo
    code: own_code.Hashes | None = None
    temperature: float | None = None
    steps: int | None = None
    lacks_vote_scale: bool = False  # See `migrate.with_vote_scale`.

    @classmethod
    def from_json(cls, stored: dict[str, Any], version: int) -> "Record":
        stored = migrate.record(stored, version)
        config, info = values.updated(stored["config"], {}), DataInfo.from_json(stored)
        return cls(
            config,
            info,
            stored.get("code_hashes"),
            stored.get("temperature"),
            stored.get("steps"),
            stored.get(migrate.BY_ROUTER, False),
        )

    def to_json(self) -> dict[str, Any]:
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        versions.update(widecaps_jax=widecaps_jax.__version__, python=platform.python_version())
        content = {"config": self.config.to_dict(), "versions": versions, "code_hashes": self.code}
        content |= {"temperature": self.temperature} if self.temperature else {}
        content |= {"steps": self.steps} if self.steps else {}
        return content | self.info.to_json()


def _comparable(config: ConfigDict) -> dict[str, Any]:
    """A user's part is known by its file's name, wherever that file now is."""
    flat = values.flatten(config)
    flat |= {key: plugins.portable(flat[key]) for key in schema.PLUGINS if flat[key]}
    del flat["data.score_seen"]  # The splits are in the table by now, so it changes no training.
    if layout := flat.pop("model.backbone_layout"):
        flat["the backbone's checksum"] = f"{zlib.crc32(layout.encode()):08x}"
    return {key: value for key, value in flat.items() if key not in schema.RESUMABLE}


class RunFolder:
    def __init__(self, path: files.PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        self.report_path = self.path / "report.html"
        self.diagnosis_path = self.path / "diagnosis.json"
        self.figures = self.path / "figures"
        self.code = self.path / "code"

    def contents(self) -> list[Path]:
        """The files that make up the run. The report can be made again, and is not among them."""
        names = {*_OUTPUTS, "config.json", "code", frozen_backbone.FILE}
        names -= {"report.html", "figures"}
        tops = [self.path / name for name in names]
        return [*tops, *(path for top in tops for path in top.glob("**/*"))]

    def _json(self, name: str) -> dict[str, Any] | None:
        try:
            content = json.loads((self.path / name).read_bytes())
            return {**content}
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, TypeError) as error:
            raise errors.UserError(f"{self.path / name} cannot be read: {error}") from error

    def _write_json(self, name: str, content: dict[str, Any]) -> None:
        files.write_text(self.path / name, json.dumps(content, indent=2) + "\n")

    def record(self) -> Record:
        stored = self._json("config.json")
        if stored is None or "format_version" not in stored:
            problem = "has no config.json of ours" if self.path.exists() else "does not exist"
            runs = sorted(p.parent.name for p in self.path.parent.glob("*/checkpoints"))
            nearby = f" Runs beside it: {', '.join(runs[:10])}." if runs else ""
            if (self.path / "fold-0" / "config.json").exists():
                nearby = (
                    f" It is a cross-validation, with a model in {self.path / 'fold-0'} and so on."
                )
            raise errors.UserError(f"The run folder {self.path} {problem}.{nearby}")
        if stored["format_version"] not in migrate.RUN_FORMATS:
            raise errors.UserError(
                f"The run folder {self.path} has format version {stored['format_version']}, and "
                f"this release reads up to version {FORMAT_VERSION}. Upgrade widecaps_jax."
            )
        try:
            record = Record.from_json(stored, stored["format_version"])
        except KeyError as error:
            raise errors.UserError(f"{self.path / 'config.json'} lacks {error}.") from error
        read_table = functools.cache(lambda: example_table.read(self.path))
        info = dataclasses.replace(record.info, read_table=read_table)
        return dataclasses.replace(record, info=info)

    def finished_record(self) -> Record:
        """With what belongs to the weights as they now are."""
        record, result = self.record(), self.result() or {}
        steps = max(checkpoints.Checkpoints(self.path).steps(), default=None)
        return dataclasses.replace(record, temperature=result.get("temperature"), steps=steps)

    def info(self) -> DataInfo | None:
        """None if no run has begun here."""
        return self.record().info if (self.path / "config.json").exists() else None

    def inherited(self, config: ConfigDict) -> ConfigDict:
        """`config`, with this run's values for what it leaves open."""
        if not (self.path / "config.json").exists():
            return config
        record = self.record()
        stored, asked = values.flatten(record.config), values.flatten(config)
        kept = (
            *adapt.LEFT_TO_DATA,
            "model.attention_gates",
            "model.vote_scale",
            "model.class_votes",
            "model.backbone_layout",
        )
        kept += migrate.kept_keys(record.info)
        config = values.updated(config, {key: stored[key] for key in kept if asked[key] is None})
        config = migrate.with_rounds(config, record.config, record.info)
        if config.train.dtype == "auto":
            config.train.dtype = migrate.dtype_of(record.config)
        return migrate.with_vote_scale(config) if record.lacks_vote_scale else config

    def write_record(self, config: ConfigDict, info: DataInfo, code: own_code.CodeByKey) -> None:
        own_code.store(self.code, code)
        content = Record(config, info, own_code.hashes(code)).to_json()
        self._write_json("config.json", {"format_version": FORMAT_VERSION, **content})
        assert info.table is not None
        example_table.write(self.path, info.table)

    def result(self) -> Result | None:
        return self._json("result.json")

    def write_result(self, result: Result) -> None:
        self._write_json("result.json", result)

    def retire_result(self) -> None:
        """Keeps an earlier result under another name while the run goes on."""
        self.report_path.unlink(missing_ok=True)
        self.diagnosis_path.unlink(missing_ok=True)
        if result := self.result():
            (self.path / "result.json").replace(self.path / f"result-step-{result['steps']}.json")

    def check_resumable(
        self, config: ConfigDict, info: DataInfo, code: own_code.CodeByKey
    ) -> Record | None:
        """The stored record, or None for a new run. Refuses a folder that holds another run."""
        if not (self.path / "config.json").exists():
            if held := [name for name in _OUTPUTS if (self.path / name).exists()]:
                raise errors.UserError(
                    f"{self.path} holds {held[0]} but no config.json. Choose another --workdir."
                )
            return None
        record = self.record()
        old, new = _comparable(record.config), _comparable(config)
        if old["train.dtype"] == "auto":
            old["train.dtype"] = new["train.dtype"]
        if record.lacks_vote_scale:
            old["model.vote_scale"] = new["model.vote_scale"]
        changes = [
            f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
            for key in sorted(old.keys() | new.keys())
            if old.get(key) != new.get(key)
        ]
        if config.train.epochs < record.config.train.epochs:
            changes.append(
                f"train.epochs fell from {record.config.train.epochs} to {config.train.epochs}"
            )
        remedy = f"Undo that, or resume it with --config={self.path}, or choose another --workdir."
        if not changes:
            remedy = (
                "Put its data back to resume it. If the data is as it was, an earlier release "
                f"misread it: go on in a new --workdir, with --config.train.init_from={self.path}."
            )
            changes = info.changes_from(
                record.info, config.data.path and f"data.path={config.data.path}"
            )
        if changes:
            raise errors.UserError(
                f"{self.path} holds a run with another config: {'; '.join(changes)}. {remedy}"
            )
        self._check_code(record, code)
        return record

    def _check_code(self, record: Record, code: own_code.CodeByKey) -> None:
        if not checkpoints.Checkpoints(self.path).steps():
            return  # Nothing has been trained, so a fault in the code may still be mended.
        new = own_code.hashes(code)
        old = migrate.code_hashes(record.code, new, record.info)
        if changed := own_code.differences(old, new):
            copy = f" The run's own files are in {self.code}." if self.code.exists() else ""
            raise errors.UserError(
                f"{self.path} holds a run of other code: {errors.listed(changed)} changed. Choose "
                f"another --workdir, or undo that.{copy}"
            )

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the folder's lock, and explains a failed write. The lock dies with the process."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.path / ".lock", timeout=0):
                yield
        except filelock.Timeout as error:
            raise BusyError(
                f"Another process is training in {self.path}. Stop it, or choose another --workdir."
            ) from error
        except OSError as error:
            if not files.is_failed_write(error, self.path):
                raise
            raise errors.UserError(
                f"Cannot write to the run folder {self.path}: {error.strerror or error}. "
                "Earlier checkpoints are whole. "
                "Free some space or mend its permissions, and run this again."
            ) from error
