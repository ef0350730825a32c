"""What a config asks of the loss, and of the scores, given the kind of labels."""

import numpy as np
from ml_collections import ConfigDict

from widecaps_jax import errors, layers, losses
from widecaps_jax.data import Dataset
from widecaps_jax.routing.spec import RouterSpec


def loss_for_several(name: str, was_chosen: bool) -> str:
    """With several labels an image, a router's loss gives way to one that judges each class."""
    if name in losses.FOR_SEVERAL and was_chosen:
        raise errors.UserError(
            f"loss.name={name} is for one label an image, and this data has several. Leave it "
            "unset, or choose margin or binary_cross_entropy."
        )
    return losses.FOR_SEVERAL.get(name, name)


def presence(router: RouterSpec | None) -> layers.Presence:
    if router is None or router.trait("gives") == "logit":
        return layers.Presence()
    if router.loss == "negative_log":  # Its activations sum to 1, and their logits are negative.
        return layers.Presence(initial_shift=1.0)
    return layers.Presence("activation")


def class_weights(config: ConfigDict, dataset: Dataset) -> np.ndarray | None:
    """`balanced` gives every class the same weight in all; with several labels, it gives a class's
    presence as much as its absence.
    """
    given, labels, count = config.loss.class_weights, dataset.train.labels, len(dataset.class_names)
    if given is None:
        return None
    if given != "balanced":
        if np.shape(given) != (count,) or isinstance(given[0], str) or not any(given):
            raise errors.UserError(
                f"loss.class_weights must be balanced, or {count} numbers, not all 0, for "
                f"{errors.listed(map(repr, dataset.class_names))} in that order; not {given!r}."
            )
        return np.array(given, np.float32)
    if dataset.multilabel:
        present = labels.sum(0)
        return (np.maximum(len(labels) - present, 1) / np.maximum(present, 1)).astype(np.float32)
    counts = np.bincount(labels, minlength=count)
    return (len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)


def check_scoring(config: ConfigDict, dataset: Dataset) -> None:
    options = config.train
    if options.select_by and dataset.validation is None:
        raise errors.UserError(
            f"train.select_by={options.select_by} needs validation images, and there are none. "
            "Set data.validation_fraction, to 0.1 for example."
        )
    if options.positive_class is not None and options.positive_class not in dataset.class_names:
        raise errors.unknown_name(
            "train.positive_class", options.positive_class, dataset.class_names
        )
