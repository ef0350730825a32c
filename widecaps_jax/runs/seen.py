"""The rule that a model is not scored on examples that have shaped it."""

import dataclasses
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from widecaps_jax import errors
from widecaps_jax.data import Dataset, Split
from widecaps_jax.log import caveat
from widecaps_jax.runs.data_info import DataInfo
from widecaps_jax.runs.example_table import Table, Use

FLAG = "--config.data.score_seen=True"
_FEW = 0.1


class Screened(NamedTuple):
    """What to score on; how many of those the model has seen; and how many were left out."""

    examples: Split
    seen: int = 0
    left_out: int = 0

    @property
    def counts(self) -> dict[str, int]:
        return {"seen_examples": self.seen, "left_out_examples": self.left_out}


def are_few(is_seen: np.ndarray) -> bool:
    """Published splits hold a few duplicates, and figures compare only on the whole of them."""
    return bool(is_seen.mean() <= _FEW)


def screened(
    examples: Split,
    table: Table,
    config: ConfigDict,
    is_given: bool,
    score_seen: bool,
    are_groups_found: bool = False,
) -> Screened:
    """`config` is the model's. `is_given` says that these are a held-out split of the data's own.

    Such a split may also serve for validation, so long as that has not chosen the weights.
    """
    # Groups that nobody named do not cut into a published split. Its warning counts them.
    is_published = is_given and are_groups_found
    uses = table.uses(dataclasses.replace(examples, groups=None) if is_published else examples)
    is_seen = uses >= Use.validation
    has_shaped = is_seen if config.train.select_by else uses == Use.train
    if not (count := int(is_seen.sum())):
        return Screened(examples)
    said = f"{count:,} of the {len(examples):,} images to score were trained or validated on"
    said += ", or are of a group that was" * (examples.groups is not None and not is_published)
    if score_seen or (is_given and are_few(has_shaped)):
        why = "data.score_seen is set" if score_seen else "the data's own split stays whole"
        caveat(f"{said}. They are scored, since {why}.")
        return Screened(examples, seen=count)
    if is_seen.all():
        raise errors.UserError(
            f"{said}, which leaves none. Give data that the model has not seen, or add {FLAG} to "
            "score these on purpose."
        )
    caveat(f"{said}. They are left out, and the other {len(examples) - count:,} are scored.")
    return Screened(examples.take(np.flatnonzero(~is_seen)), left_out=count)


def of_test_split(
    dataset: Dataset, info: DataInfo, config: ConfigDict, score_seen: bool = False
) -> Screened:
    """For the two that `datasets.prepared` gives."""
    assert info.table is not None
    return screened(
        dataset.test,
        info.table,
        config,
        dataset.is_given("test"),
        score_seen or config.data.score_seen,
        bool(dataset.found_groups),
    )
