"""What is known of one config key."""

import dataclasses
import math
from typing import Any

from widecaps_jax import errors


@dataclasses.dataclass(frozen=True)
class Option:
    """`kind` and the range apply to each item where the value is a tuple."""

    default: Any
    kind: type
    help: str
    least: float = -math.inf
    most: float = math.inf
    choices: tuple[str, ...] = ()
    optional: bool = False
    is_plugin: bool = False  # Takes `file.py:name` and `package.module:name` too.
    several: bool = False  # One value, or a tuple of them.
    words: tuple[str, ...] = ()  # Taken in the place of numbers.
    # Every new key is: stored rows lack it, so its default must stay, and enters no digest.
    is_later: bool = False
    was: Any = None  # What stands for None in a digest, where the default used to be a value.

    @property
    def is_tuple(self) -> bool:
        return isinstance(self.default, tuple)

    @property
    def takes_none(self) -> bool:
        return self.optional or self.default is None

    def _is_elsewhere(self, key: str, name: str) -> bool:
        """Whether a name that is not built in may be of the user's code, or a backbone's folder."""
        is_slip = not name or (name.isalpha() and errors.nearest(name, self.choices))
        return self.is_plugin and (":" in name or (key == "model.backbone" and not is_slip))

    def check(self, key: str, value: Any) -> None:
        if value is None and self.takes_none:
            return
        if self.words and isinstance(value, str):
            if value not in self.words:
                raise errors.unknown_name(key, value, self.words)
            return
        for item in (
            value if isinstance(value, tuple) and (self.is_tuple or self.several) else (value,)
        ):
            kinds = (int, float) if self.kind is float else self.kind
            if not isinstance(item, kinds) or isinstance(item, bool) != (self.kind is bool):
                raise errors.UserError(f"{key} must be of type {self.kind.__name__}, not {item!r}.")
            if self.choices and item not in self.choices and not self._is_elsewhere(key, str(item)):
                raise errors.unknown_name(key, str(item), self.choices)
            if isinstance(item, int | float) and not (
                math.isfinite(item) and self.least <= item <= self.most
            ):
                upper = f" and at most {self.most}" if self.most < math.inf else ""
                raise errors.UserError(f"{key} must be at least {self.least}{upper}, not {item}.")


def choice(default: str | None, help: str, *choices: str) -> Option:
    return Option(default, str, help, choices=choices)


def plugin(default: str | None, help: str, *built_in: str) -> Option:
    return Option(default, str, help, choices=built_in, is_plugin=True)
