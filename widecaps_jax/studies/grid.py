"""The runs of a sweep, from flags or from a file."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import re
import runpy
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from widecaps_jax import errors, plugins, text
from widecaps_jax.config import build, load_config, schema, values
from widecaps_jax.runs import library_edits, migrate

VARIANT = "variant"
_IGNORED = schema.RESUMABLE - {"train.epochs"}
_INPUTS = ("config", "data.", "train.init_from", "model.backbone")


@dataclasses.dataclass(frozen=True)
class Cell:
    """One run. `keys` are its columns in `results.csv`.

    Two digests tell whether it belongs in one table with a run of other keys: `shared_digest` is of
    the settings that the sweep gives to all its runs, and `varied_inputs` of what this run's own
    keys and variant say about the data and the first weights.
    """

    keys: dict[str, str]
    config: ConfigDict
    shared_digest: str = ""
    varied_inputs: str = ""

    def changed(self, changes: Mapping[str, Any]) -> "Cell":
        return dataclasses.replace(self, config=values.updated(self.config, changes))

    @property
    def name(self) -> str:
        """Its folder's name, which also identifies its row."""
        keys = sorted(self.keys.items())
        readable = text.slug("-".join(f"{key.split('.')[-1]}={value}" for key, value in keys))
        return f"{readable[:80]}-{digest(keys)[:6]}"

    @property
    def config_digest(self) -> str:
        """Its letter keeps spreadsheets from seeing a number."""
        return f"c{_config_digest(self.config)}"

    def made(self, row: Mapping[str, str]) -> bool:
        """Whether a stored row is of this config."""
        configs = migrate.spellings(self.config, row)
        if migrate.is_first_format(row):
            digests = (digest(migrate.differences(config, _IGNORED)) for config in configs)
        else:
            digests = (_config_digest(config) for config in configs)
        return row["config_digest"] in (f"c{x}" for x in digests)

    @functools.cached_property
    def code(self) -> dict[str, str]:
        """A short hash of each of the user's own files, and of ours that they have edited."""
        flat = values.flatten(self.config)
        own = (plugins.code_of(flat[key]) for key in schema.PLUGINS)
        found = filter(None, (*own, *library_edits.found().values()))
        return {name: sha[:12] for code in found for name, sha in code.hashes.items()}


def digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def _config_digest(config: ConfigDict, but: Collection[str] = ()) -> str:
    """Of every key that can change the result, at its default or not. See `Option.is_later`."""
    flat = values.flatten(config)
    flat |= {key: option.was for key, option in schema.OPTIONS.items() if flat[key] is None}
    unused = (k for k, x in schema.OPTIONS.items() if x.is_later and flat[k] == x.default)
    left_out = {*_IGNORED, *but, *unused}
    return digest([x for x in sorted(flat.items()) if x[0] not in left_out])


@dataclasses.dataclass
class Grid:
    """Every variant, crossed with every combination of `over`, on top of `config` and `fixed`.

    A variant is a named set of changes. In both, the key "config" chooses another config.
    `search` holds the fields of a `search.Search`, if each row's rate is to be searched for.
    `measures` names those of `measures.BY_NAME` to take of each run. `baseline` is the row that the
    others are compared with.
    """

    config: str | None = None
    over: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    fixed: dict[str, Any] = dataclasses.field(default_factory=dict)
    search: dict[str, Any] | None = None
    measures: tuple[str, ...] = ()
    baseline: str | None = None

    def _shared_digest(self, overrides: Mapping[str, Any]) -> str:
        changes = {**self.fixed, **overrides}
        spec = changes.pop("config", self.config)
        base = load_config(spec) if spec and "config" not in self.over else values.default_config()
        changes = {key: value for key, value in changes.items() if key not in self.over}
        return f"s{_config_digest(values.updated(base, changes), but=self.over)}"

    def cells(self, overrides: Mapping[str, Any]) -> list[Cell]:
        """All checked. Seeds vary slowest, so that a sweep cut short has every row once."""
        axes = {**({VARIANT: list(self.variants)} if self.variants else {}), **self.over}
        if not axes or not all(axes.values()):
            raise errors.UserError(
                "A sweep needs values to try: --over=KEY=A,B or --sweep=FILE.py."
            )
        cells, shared = {}, self._shared_digest(overrides)
        unused, setters = collections.defaultdict(list), collections.Counter[str]()
        for combination in itertools.product(*axes.values()):
            chosen = dict(zip(axes, combination, strict=True))
            keys = {key: str(value) for key, value in chosen.items()}
            own = {**self.variants.get(chosen.pop(VARIANT, ""), {}), **chosen}
            inputs = sorted((key, str(x)) for key, x in own.items() if key.startswith(_INPUTS))
            changes = {**self.fixed, **overrides, **own}
            if (spec := changes.pop("config", self.config)) is None:
                raise errors.UserError("A sweep needs a config: add --config=NAME.")
            config = values.updated(load_config(spec), changes)
            cell = Cell(keys, config, shared, f"i{digest(inputs)}")
            values.check_consistent(cell.config)
            for key, problem in build.unused_keys(config).items():
                unused[key].append(problem)
            setters.update(changes.keys())
            values.with_origin(config, None)  # A key need only have an effect on some of the runs.
            if cell.config.train.stop_after_steps:
                raise errors.UserError("A sweep's runs must finish: unset train.stop_after_steps.")
            cells[cell.name] = cell
        for key, problems in unused.items():
            if len(problems) >= setters[key]:
                raise errors.UserError(problems[0])
        return sorted(cells.values(), key=lambda cell: cell.config.seed)


def parse_over(flag: str) -> tuple[str, list[Any]]:
    """`KEY=A,B`. Commas inside brackets belong to a value."""
    key, equals, listed = flag.removeprefix("config.").partition("=")
    if not equals or not listed:
        raise errors.UserError(f"--over takes KEY=A,B,... and not {flag!r}.")
    items = [item.strip() for item in re.findall(r"(?:\([^)]*\)|\[[^\]]*\]|[^,])+", listed)]
    return key, items if key == "config" else [values.parse_value(key, item) for item in items]


def load_grid(path: str) -> Grid:
    """From a file that sets any of CONFIG, OVER, VARIANTS, FIXED, SEARCH, TAKE and BASELINE."""
    if not Path(path).is_file():
        raise errors.UserError(f"The sweep file {path} does not exist.")
    try:
        names = runpy.run_path(path)
        over = {key: list(items) for key, items in names.get("OVER", {}).items()}
        variants, fixed = dict(names.get("VARIANTS", {})), dict(names.get("FIXED", {}))
        search, measures = names.get("SEARCH"), tuple(names.get("TAKE", ()))
        return Grid(
            names.get("CONFIG"), over, variants, fixed, search, measures, names.get("BASELINE")
        )
    except Exception as error:
        raise errors.UserError(f"The sweep file {path} failed: {error!r}") from error
