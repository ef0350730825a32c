"""What a study may measure on a finished run, besides its result."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from widecaps_jax.analysis import equivariance
from widecaps_jax.analysis.examples import examples_for
from widecaps_jax.data import Split
from widecaps_jax.runs.loading import load
from widecaps_jax.runs.model import Model
from widecaps_jax.studies import results


class Measure(NamedTuple):
    """`of(model, test_split)` gives columns of a row. `column` is one of them."""

    column: str
    of: Callable[[Model, Split], Mapping[str, float]]


def _equivariance(model: Model, test: Split) -> Mapping[str, float]:
    examples = test.limited(equivariance.EXAMPLES, seed=0)
    return equivariance.headline(equivariance.measure(model, examples))


EQUIVARIANCE = Measure("affine_accuracy", _equivariance)


def taken(measures: Sequence[Measure], folder: Path) -> results.Row:
    if not measures:
        return {}
    model = load(folder)
    test = examples_for(model, None)
    return {key: str(value) for m in measures for key, value in m.of(model, test).items()}
