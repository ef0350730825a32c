"""What the user says about how to read the data, and questions that ask them to."""

import dataclasses
import glob
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from widecaps_jax import errors, text

Several = str | int | Sequence[Any] | None
CLASS, NUMBER, MASK, NONE = TARGETS = ("class", "number", "mask", "none")
_SHOWN_CHOICES = 12
_CHOICES = {
    "target": TARGETS,
    "norb_viewpoints": ("azimuth", "elevation"),
    "minus_one_means": ("absent", "present"),
}
_LISTS = ("label_column", "input_columns", "include", "exclude", "test_files", "mask_values")


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The keys of `data` that say how to read it. `load_dataset` describes each.

    The last two are no keys. `rank` and `size` are the axes of space and the number of values that
    a trained model takes, which settle some questions.
    """

    target: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    file_column: str | None = None
    input_columns: tuple[str, ...] = ()
    axes: str | None = None
    label_column: tuple[str, ...] = ()
    label_pattern: str | None = None
    label_separator: str | None = None
    minus_one_means: str | None = None
    mask_values: tuple[str, ...] = ()
    unlabelled: int | None = None
    split_column: str | None = None
    pool_splits: bool = False
    test_files: tuple[str, ...] = ()
    group_by: str | None = None
    skip_bad_files: bool = False
    svhn_extra: bool = False
    norb_viewpoints: str | None = None
    norb_stereo: bool = False
    rank: int | None = None
    size: int | None = None

    @classmethod
    def of(cls, **given: Any) -> "ReadOptions":
        """From values as users give them: several names may be one text, with commas."""
        for key in _LISTS:
            value = given.get(key)
            if isinstance(value, str | int):
                value = re.split(r",(?![^\[]*\])", str(value))
            given[key] = tuple(filter(None, (str(item).strip() for item in value or ())))
        return cls(**given)

    def __post_init__(self) -> None:
        for first, second in (("label_pattern", "label_column"), ("file_column", "input_columns")):
            if getattr(self, first) and getattr(self, second):
                raise errors.UserError(f"Set data.{first} or data.{second}, not both.")
        for key, known in _CHOICES.items():
            if (value := getattr(self, key)) not in (None, *known):
                raise errors.unknown_name(f"data.{key}", str(value), known)
        try:
            re.compile(self.label_pattern or "")
        except re.error as error:
            raise errors.UserError(
                f"data.label_pattern={self.label_pattern} is no regular expression: {error}."
            ) from None

    def refuse(self, keys: Iterable[str], data: object) -> None:
        """For keys that would have no effect on this data."""
        if given := [key for key in keys if getattr(self, key) not in (None, False, ())]:
            raise errors.UserError(f"data.{given[0]} does not apply to {data}. Leave it unset.")


KEYS = tuple(field.name for field in dataclasses.fields(ReadOptions))[:-2]


def glob_for(name: str) -> str:
    """The glob that matches just this file or folder."""
    return "/" + glob.escape(name).replace(",", "[,]")


class Choice(NamedTuple):
    """Values for keys of `data`, and what they give."""

    settings: Mapping[str, Any]
    gives: str

    def __str__(self) -> str:
        def spelt(value: Any) -> str:
            return shlex.quote(",".join(map(str, value)) if type(value) is tuple else str(value))

        flags = " ".join(f"--config.data.{key}={spelt(x)}" for key, x in self.settings.items())
        return f"{flags} for {self.gives}"


def question(problem: str, choices: Sequence[Choice]) -> errors.UserError:
    """A refusal that prints the flags of each way forward, and holds them as its `options`."""
    lines = [problem + " Add one of these:"]
    lines += (f"  ({i}) {choice}" for i, choice in enumerate(choices[:_SHOWN_CHOICES], start=1))
    if len(choices) > _SHOWN_CHOICES:
        lines.append(
            f"  or one of {len(choices) - _SHOWN_CHOICES:,} more, which inspect --json lists"
        )
    error = errors.UserError("\n".join(map(text.one_line, lines)))
    error.options = [dict(choice.settings) for choice in choices]
    return error
