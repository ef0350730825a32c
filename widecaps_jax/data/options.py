"""What the user says about how to read the data, and questions that ask them to."""

import dataclasses
import glob
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from widecaps_jax import errors, text

Several = str | Sequence[str] | None
_SHOWN_CHOICES = 8
_CHOICES = {"norb_viewpoints": ("azimuth", "elevation"), "minus_one_means": ("absent", "present")}
FOR_ANY_FORMAT = {"group_by", "label_separator", "minus_one_means", "target", "test_files", "axes"}
NUMBER, MASK = "number", "mask"


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The keys of `data` that a reader must apply or refuse. An empty `split_column` is none.

    `rank` is no key: it is the number of axes of space, where a trained model settles that.
    """

    svhn_extra: bool = False
    norb_viewpoints: str | None = None
    label_column: tuple[str, ...] = ()
    file_column: str | None = None
    split_column: str | None = None
    label_pattern: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    group_by: str | None = None
    label_separator: str | None = None
    minus_one_means: str | None = None
    target: str | None = None
    axes: str | None = None
    test_files: tuple[str, ...] = ()
    unlabelled: int | None = None
    rank: int | None = None

    @classmethod
    def of(cls, **given: Any) -> "ReadOptions":
        """From values as users give them: several names may be one text, with commas."""
        for key in ("label_column", "include", "exclude", "test_files"):
            value = given.get(key)
            if isinstance(value, str | int):
                value = re.split(r",(?![^\[]*\])", str(value))
            given[key] = tuple(filter(None, (str(item).strip() for item in value or ())))
        return cls(**given)

    def __post_init__(self) -> None:
        if self.label_pattern and self.label_column:
            raise errors.UserError("Set data.label_pattern or data.label_column, not both.")
        for key, known in _CHOICES.items():
            if (value := getattr(self, key)) not in (None, *known):
                raise errors.unknown_name(f"data.{key}", str(value), known)
        try:
            re.compile(self.label_pattern or "")
        except re.error as error:
            raise errors.UserError(
                f"data.label_pattern={self.label_pattern} is no regular expression: {error}."
            ) from None

    @property
    def given(self) -> set[str]:
        return {key for key, value in vars(self).items() if value} - FOR_ANY_FORMAT - {"rank"}

    def refuse_others(self, applied: Iterable[str], data: str) -> None:
        if others := sorted(self.given - set(applied)):
            raise errors.UserError(f"data.{others[0]} does not apply to {data}. Leave it unset.")


KEYS = tuple(field.name for field in dataclasses.fields(ReadOptions) if field.name != "rank")


def glob_for(name: str) -> str:
    """The glob that matches just this file or folder."""
    return "/" + glob.escape(name).replace(",", "[,]")


class Choice(NamedTuple):
    """Values for keys of `data`, and what they give."""

    settings: Mapping[str, str | tuple[str, ...]]
    gives: str

    def __str__(self) -> str:
        values = {k: v if isinstance(v, str) else ",".join(v) for k, v in self.settings.items()}
        flags = " ".join(f"--config.data.{k}={shlex.quote(v)}" for k, v in values.items())
        return f"{flags} for {self.gives}"


def question(problem: str, choices: Sequence[Choice]) -> errors.UserError:
    """A refusal that prints the flags of each way forward."""
    shown = "; ".join(f"({i}) {c}" for i, c in enumerate(choices[:_SHOWN_CHOICES], start=1))
    more = f"; or {len(choices) - _SHOWN_CHOICES:,} more" if len(choices) > _SHOWN_CHOICES else ""
    return errors.UserError(text.one_line(f"{problem} Add {shown}{more}."))
