"""The rule that a model is not scored on examples that have shaped it."""

from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from widecaps_jax import errors
from widecaps_jax.data import Dataset, Split, division
from widecaps_jax.data.table import Table, Use
from widecaps_jax.log import caveat
from widecaps_jax.runs.data_info import DataInfo

FLAG = "--config.data.score_seen=True"
UNKNOWN = (
    "Whether the model has seen these examples cannot be told: a weights file knows its data only "
    "as a whole, and this is not that whole. Its run folder can tell."
)


class Screened(NamedTuple):
    """What to score on; how many of those the model has seen, if known; how many were left out."""

    examples: Split
    seen: int | None = 0
    left_out: int = 0

    @property
    def counts(self) -> dict[str, Any]:
        return {"seen_examples": self.seen, "left_out_examples": self.left_out}


def screened(
    examples: Split,
    table: Table,
    config: ConfigDict,
    score_seen: bool,
    is_given: bool = False,
    is_benchmark: bool = False,
) -> Screened:
    """`config` is the model's. `is_given` says that these are a held-out split of the data's own.

    Such a split may also serve for validation, so long as that has not chosen the weights.
    """
    uses = table.uses(examples)
    is_seen = uses >= Use.validation
    if pretrained := int((uses == Use.pretrained).sum()):
        caveat(
            f"{pretrained:,} of the {len(examples):,} examples to score were pretrained on, "
            "without their labels."
        )
    has_shaped = is_seen if config.train.select_by else uses == Use.train
    if not (count := int(is_seen.sum())):
        return Screened(examples)
    said = f"{count:,} of the {len(examples):,} examples to score were trained or validated on"
    said += "" if examples.groups is None else ", or are of a group that was"
    stays_whole = division.are_few(has_shaped) if is_benchmark else not has_shaped.any()
    if score_seen or (is_given and stays_whole):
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
    score_seen, is_given = score_seen or config.data.score_seen, dataset.is_given("test")
    return screened(dataset.test, info.table, config, score_seen, is_given, dataset.is_benchmark)
