"""Packaged configs that have been corrected, so that a run begun on the old one still resumes."""

from collections.abc import Mapping
from typing import Any

_ABSENT = object()
# Each key's value before and after. The first two keys recognise the config.
_REVISIONS: tuple[dict[str, tuple[Any, Any]], ...] = (
    {  # :capsnet
        "model.routing": ("dynamic", "capsnet"),
        "model.vote_init_std": (0.01, 0.1),
        "loss.reconstruction_weight": (0.0005, 0.001),
        "model.crop": (None, 24),
        "model.padding": ("VALID", "SAME"),
        "model.primary_types": (32, 64),
        "model.routing_options.leaky": (_ABSENT, True),
        "model.decoder_widths": ((512, 1024), ()),
    },
    {  # :fm_resnet
        "model.block": ("preactivation", "raw_skip"),
        "model.standardize": (False, True),
        "model.primary_squash": (False, True),
    },
    {  # smallnorb
        "model.crop": (None, 32),
        "augment.jitter": (0.0, 0.5),
        "augment.shift": (4, 8),
    },
)


def as_begun(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any] | None:
    """`asked` without a correction that `stored` is too old for, if there is one. Both are flat."""
    for revision in _REVISIONS:
        undone = {
            key: before
            for key, (before, after) in revision.items()
            if (stored.get(key, _ABSENT), asked.get(key, _ABSENT)) == (before, after)
        }
        if undone.keys() >= set(list(revision)[:2]):
            return {key: x for key, x in {**asked, **undone}.items() if x is not _ABSENT}
    return None
