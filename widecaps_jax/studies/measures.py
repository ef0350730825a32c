"""What a study may measure on a finished run, besides its result."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from widecaps_jax import compiled, errors
from widecaps_jax.analysis import attacks, cost, diagnosis, equivariance
from widecaps_jax.analysis.examples import examples_for
from widecaps_jax.analysis.transforms import Affine
from widecaps_jax.config import values
from widecaps_jax.data import Split
from widecaps_jax.model import Model, load
from widecaps_jax.models import variables
from widecaps_jax.runs import datasets
from widecaps_jax.runs.run_folder import Record
from widecaps_jax.studies import results, reuse

EPSILON = 0.02


class Measure(NamedTuple):
    """`of(model, test_split)` gives columns of a row. `column` is one of them.

    A run that leaves its test split alone is measured on its validation images.
    """

    column: str
    of: Callable[[Model, Split], Mapping[str, float]]
    needs_image_classes: bool = True


def _equivariance(model: Model, test: Split) -> Mapping[str, float]:
    examples = test.limited(equivariance.EXAMPLES, seed=0)
    return equivariance.headline(equivariance.measure(model, examples))


def _affine(model: Model, test: Split) -> Mapping[str, float]:
    return {"affine_accuracy": equivariance.probe_of(model, test).affine_accuracy()}


def _turns(model: Model, test: Split) -> Mapping[str, float]:
    """Each image is turned once: by one, two or three quarters; and by 30° to either side."""
    probe = equivariance.probe_of(model, test)
    degrees = {"turned_accuracy": [90, 180, 270], "tilted_accuracy": [30, -30]}
    return {
        column: probe.accuracy(Affine(rotation=np.resize(each, len(test))))
        for column, each in degrees.items()
    }


def _attacks(model: Model, test: Split, steps: int = attacks.STEPS) -> Mapping[str, float]:
    attacker = attacks.Attacker(model, test.limited(attacks.EXAMPLES, seed=0))
    fgsm, whole = attacker.measure(EPSILON, 1), attacker.measure(EPSILON, steps)
    return {
        "fgsm_accuracy": fgsm["accuracy"],
        "attacked_accuracy": whole["accuracy"],
        "transfer_accuracy": whole["transfer_accuracy"],
        "worst_accuracy": whole["worst_accuracy"],
    }


def _network(model: Model, test: Split) -> Mapping[str, float]:
    """Its FLOPs, and how even the class capsules' couplings are."""
    found = {"flops": cost.forward_flops(model.network, model.variables, model.info.input_shape)}
    layers = list(diagnosis.of(model, test.limited(256, seed=0).images).layers.values())
    entropy = layers[-1].coupling_entropy if layers else None
    return found if entropy is None else found | {"entropy": entropy}


EQUIVARIANCE = Measure("pose_r2", _equivariance)
AFFINE = Measure("affine_accuracy", _affine)
TURNS = Measure("turned_accuracy", _turns)
ATTACKS = Measure("attacked_accuracy", _attacks)
BRIEF_ATTACKS = ATTACKS._replace(of=functools.partial(_attacks, steps=4))  # To see them run.
NETWORK = Measure("flops", _network, needs_image_classes=False)
BY_NAME = {
    "equivariance": EQUIVARIANCE,
    "affine": AFFINE,
    "turns": TURNS,
    "attacks": ATTACKS,
    "network": NETWORK,
}


def check_measures(
    measures: Sequence[Measure], configs: Iterable[ConfigDict], info_of: reuse.Infos
) -> None:
    """Refuses measures that cannot be taken of these configs' runs, before they are trained."""
    columns = {m.column for m in measures if m.needs_image_classes}
    if not (names := [name for name, m in BY_NAME.items() if m.column in columns]):
        return
    for config in configs:
        try:
            info = info_of(config)
        except errors.UserError:  # The run reports that itself, or keeps the reading that it has.
            continue
        info.require_image_classes(f"The measure {names[0]}")


def taken(measures: Sequence[Measure], folder: Path) -> results.Row:
    if not measures:
        return {}
    model = load(folder)
    model.warns = False  # Attacked images are meant to be unlike the training images.
    if model.config.train.evaluate_test:
        test = examples_for(model, None)
    else:
        dataset = datasets.load_for(model.config, stored=model.info)[0]
        test = dataset.validation or dataset.train
    return {key: str(value) for m in measures for key, value in m.of(model, test).items()}


def costs(record: Record) -> results.Row:
    """The FLOPs and the seconds of one example's logits. Runs of one network share them."""

    def measured() -> results.Row:
        model = Model(record.config, record.info)
        shapes = variables.shapes(model.network, model.info.input_shape)[1]
        model.variables = jax.device_put(
            jax.tree.map(lambda x: np.full(x.shape, 0.01, x.dtype), shapes)
        )
        flops = cost.forward_flops(model.network, model.variables, model.info.input_shape)
        return {"flops": str(flops), "latency": f"{cost.latency(model):.3g}"}

    info = record.info
    key = (costs, values.flatten(record.config.model), info.input_shape, len(info.class_names))
    return compiled.shared(key, measured)
