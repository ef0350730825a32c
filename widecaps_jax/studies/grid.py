"""The runs of a sweep, from flags or from a file."""

import dataclasses
import hashlib
import itertools
import re
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from widecaps_jax import errors, parts, text
from widecaps_jax.config import load_config, schema, values

VARIANT = "variant"


@dataclasses.dataclass(frozen=True)
class Cell:
    """One run. `keys` are its columns in `results.csv`."""

    keys: dict[str, str]
    config: ConfigDict

    @property
    def name(self) -> str:
        """Its folder's name, which also identifies its row."""
        keys = sorted(self.keys.items())
        readable = text.slug("-".join(f"{key.split('.')[-1]}={value}" for key, value in keys))
        return f"{readable[:80]}-{_digest(keys)[:6]}"

    @property
    def config_digest(self) -> str:
        """Of whatever differs from the defaults and can change the result."""
        ignored = schema.RESUMABLE - {"train.epochs"}
        defaults, flat = values.flatten(values.default_config()), values.flatten(self.config)
        changed = [
            (k, v) for k, v in sorted(flat.items()) if k not in ignored and defaults.get(k) != v
        ]
        return f"c{_digest(changed)}"  # The letter keeps spreadsheets from seeing a number.

    @property
    def code(self) -> dict[str, str]:
        """A short hash of each of the user's own files, by name."""
        flat = values.flatten(self.config)
        found = filter(None, (parts.code_of(flat[key]) for key in schema.PARTS))
        return {name: digest[:12] for code in found for name, digest in code.hashes.items()}


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


@dataclasses.dataclass
class Grid:
    """Every variant, crossed with every combination of `over`, on top of `config` and `fixed`.

    A variant is a named set of changes. In both, the key "config" chooses another config.
    `search` holds the fields of a `search.Search`, if each row's rate is to be searched for.
    `measures` names those of `measures.BY_NAME` to take of each run.
    """

    config: str | None = None
    over: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    fixed: dict[str, Any] = dataclasses.field(default_factory=dict)
    search: dict[str, Any] | None = None
    measures: tuple[str, ...] = ()

    def cells(self, overrides: Mapping[str, Any]) -> list[Cell]:
        """All checked. Seeds vary slowest, so that a sweep cut short has every row once."""
        axes = {**({VARIANT: list(self.variants)} if self.variants else {}), **self.over}
        if not axes or not all(axes.values()):
            raise errors.UserError(
                "A sweep needs values to try: --over=KEY=A,B or --sweep=FILE.py."
            )
        cells = {}
        for combination in itertools.product(*axes.values()):
            chosen = dict(zip(axes, combination, strict=True))
            keys = {key: str(value) for key, value in chosen.items()}
            changes = {
                **self.fixed,
                **overrides,
                **self.variants.get(chosen.pop(VARIANT, ""), {}),
                **chosen,
            }
            if (spec := changes.pop("config", self.config)) is None:
                raise errors.UserError("A sweep needs a config: add --config=NAME.")
            cell = Cell(keys, values.updated(load_config(spec), changes))
            values.check_consistent(cell.config)
            if cell.config.train.stop_after_steps:
                raise errors.UserError("A sweep's runs must finish: unset train.stop_after_steps.")
            cells[cell.name] = cell
        return sorted(cells.values(), key=lambda cell: cell.config.seed)


def parse_over(flag: str) -> tuple[str, list[Any]]:
    """`KEY=A,B`. Commas inside brackets belong to a value."""
    key, equals, listed = flag.removeprefix("config.").partition("=")
    if not equals or not listed:
        raise errors.UserError(f"--over takes KEY=A,B,... and not {flag!r}.")
    items = [item.strip() for item in re.findall(r"(?:\([^)]*\)|\[[^\]]*\]|[^,])+", listed)]
    return key, items if key == "config" else [values.parse_value(key, item) for item in items]


def load_grid(path: str) -> Grid:
    """From a Python file that sets any of CONFIG, OVER, VARIANTS, FIXED, SEARCH and TAKE."""
    if not Path(path).is_file():
        raise errors.UserError(f"The sweep file {path} does not exist.")
    try:
        names = runpy.run_path(path)
        over = {key: list(items) for key, items in names.get("OVER", {}).items()}
        variants, fixed = dict(names.get("VARIANTS", {})), dict(names.get("FIXED", {}))
        search, measures = names.get("SEARCH"), tuple(names.get("TAKE", ()))
        return Grid(names.get("CONFIG"), over, variants, fixed, search, measures)
    except Exception as error:
        raise errors.UserError(f"The sweep file {path} failed: {error!r}") from error
