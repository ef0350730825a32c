"""Optimizers. Each is a function of the schedule, and of whichever options it names."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import jax
import optax
from jax import Array

from widecaps_jax.training.muon import orthogonalized

T = TypeVar("T")
Path = Sequence[str]  # The names on the way to a parameter.


def _by_path(rule: Callable[[Path, Array], T]) -> Callable[[optax.Params], optax.Params]:
    return lambda params: jax.tree.map_with_path(
        lambda path, x: rule(jax.tree_util.keystr(path, simple=True, separator="/").split("/"), x),
        params,
    )


def _is_decayed(names: Path, x: Array) -> bool:
    """Every matrix of weights, whatever its module calls it."""
    return x.ndim > 1 and not names[-1].endswith(("bias", "scale"))


def _is_convolution(names: Path, x: Array) -> bool:
    """One kernel, or a stack of them."""
    return names[-1] == "kernel" and x.ndim >= 4


def _is_even_skip(names: Path, x: Array) -> bool:
    return _is_convolution(names, x) and names[-2:-1] == ["skip"] and x.shape[-2] == x.shape[-1]


def sgd(
    schedule: optax.Schedule, momentum: float, weight_decay: float
) -> optax.GradientTransformation:
    decay = optax.add_decayed_weights(weight_decay, _by_path(_is_decayed))
    return optax.chain(decay, optax.sgd(schedule, momentum))


def adam(
    schedule: optax.Schedule, momentum: float, weight_decay: float
) -> optax.GradientTransformation:
    decay = optax.add_decayed_weights(weight_decay, _by_path(_is_decayed))
    return optax.chain(decay, optax.adam(schedule, momentum))


def adamw(
    schedule: optax.Schedule, momentum: float, weight_decay: float
) -> optax.GradientTransformation:
    return optax.adamw(schedule, momentum, weight_decay=weight_decay, mask=_by_path(_is_decayed))


def muon(
    schedule: optax.Schedule, momentum: float, weight_decay: float, adam_ratio: float
) -> optax.GradientTransformation:
    """Muon for convolution kernels, and Adam at `adam_ratio` times the rate for the rest."""
    orthogonal = optax.chain(
        optax.trace(momentum, nesterov=True),
        optax.stateless(lambda updates, _: orthogonalized(updates)),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(schedule),
    )
    rest = optax.adam(lambda step: adam_ratio * schedule(step))
    kinds = _by_path(lambda names, x: "muon" if _is_convolution(names, x) else "adam")
    return optax.partition({"muon": orthogonal, "adam": rest}, kinds)


BUILT_IN: dict[str, Callable[..., optax.GradientTransformation]] = {
    "sgd": sgd,
    "adam": adam,
    "adamw": adamw,
    "muon": muon,
}
# The optimizers that give the same steps on packed parameters, and the arrays whose shape counts.
_PACKABLE: dict[Callable, Callable[[Path, Array], bool]] = {
    sgd: lambda *_: False,
    adam: lambda *_: False,
    adamw: lambda *_: False,
    muon: _is_convolution,
}


def treatment_by(
    optimizer: Callable, skip_rate: float
) -> Callable[[Path, Array], tuple[Hashable, bool]] | None:
    """For packing: all that tells one parameter from another here, and whether its shape counts."""
    if (is_shaped := _PACKABLE.get(optimizer)) is None:
        return None

    def treatment(names: Path, x: Array) -> tuple[Hashable, bool]:
        slowed = skip_rate != 1 and _is_even_skip(list(names), x)
        label = (names[0] == "backbone", _is_decayed(names, x), slowed)
        return label, slowed or is_shaped(names, x)

    return treatment


def restrained(
    optimizer: optax.GradientTransformation,
    skip_rate: float = 1,
    clip_norm: float | None = None,
    freeze_backbone: bool = False,
    backbone_rate: float = 1,
) -> optax.GradientTransformation:
    """What applies around any optimizer."""
    if skip_rate != 1:
        slower = optax.masked(optax.scale(skip_rate), _by_path(_is_even_skip))
        optimizer = optax.chain(optimizer, slower)
    if backbone_rate != 1:
        of_backbone = _by_path(lambda names, _: names[0] == "backbone")
        optimizer = optax.chain(optimizer, optax.masked(optax.scale(backbone_rate), of_backbone))
    if clip_norm:
        optimizer = optax.chain(optax.clip_by_global_norm(clip_norm), optimizer)
    if freeze_backbone:
        frozen = _by_path(lambda names, _: "frozen" if names[0] == "backbone" else "trained")
        optimizer = optax.partition({"frozen": optax.set_to_zero(), "trained": optimizer}, frozen)
    return optimizer
