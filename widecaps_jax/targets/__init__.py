"""What is predicted. A new target is a file with a subclass of `Target`, and a line here."""

from widecaps_jax import errors
from widecaps_jax.targets.base import Answers, Target
from widecaps_jax.targets.classes import Classes
from widecaps_jax.targets.label_sets import LabelSets
from widecaps_jax.targets.masks import Masks
from widecaps_jax.targets.numbers import Numbers

BY_NAME: dict[str, type[Target]] = {
    "class": Classes,
    "label_set": LabelSets,  # What `class` becomes, where an example has several.
    "number": Numbers,
    "mask": Masks,
}
__all__ = ["Answers", "Target"]


def find(name: str | None) -> type[Target]:
    """For a value of `data.target`."""
    if (name or "class") not in BY_NAME:
        raise errors.unknown_name("data.target", str(name), BY_NAME.keys() - {"label_set"})
    return BY_NAME[name or "class"]
