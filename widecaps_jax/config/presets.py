"""Sets of changes that several config files share."""

from typing import Any

from widecaps_jax import errors

Changes = dict[str, Any]

# Muon for convolution kernels and Adam for the rest; warm-up, then a linear fall to zero.
MUON: Changes = {
    "optimizer.name": "muon",
    "optimizer.learning_rate": 0.03,
    "optimizer.weight_decay": 0.05,
    "optimizer.schedule": "linear",
    "optimizer.warmup_fraction": 0.1,
    "model.vote_init_std": 0.5,
}

# The recipe that did best in our searches.
FAST: Changes = {
    **MUON,
    "optimizer.adam_learning_rate": 0.03,
    "loss.label_smoothing": 0.1,
    "augment.shift": 2,
}

# The rows of the WideCaps paper's Table 4, each as its difference from the whole model.
_V4: Changes = {"model.attention_capsules": False}
_V3: Changes = {**_V4, "model.block": "basic"}
_V2: Changes = {**_V3, "model.se_units": 0}
LADDER: dict[str, Changes] = {
    "v1": {**_V2, "model.routing": "fm_original"},
    "v2": _V2,
    "v3": _V3,
    "v4": _V4,
    "v5": {},
    "no_capsules": {"model.routing": "none"},
}

# Sabour, Frosst and Hinton (2017).
CAPSNET: Changes = {
    "model.stem_widths": (256,),
    "model.stem_strides": (1,),
    "model.stem_kernel": 9,
    "model.stem_norm": False,
    "model.padding": "VALID",
    "model.depths": (),
    "model.widths": (),
    "model.strides": (),
    "model.primary_types": 32,
    "model.primary_dim": 8,
    "model.primary_kernel": 9,
    "model.primary_norm": "none",
    "model.votes": "vector",
    "model.vote_norm": False,
    "model.vote_init_std": 0.01,
    "model.routing": "dynamic",
    "model.attention_capsules": False,
    "model.decoder_widths": (512, 1024),
    "optimizer.name": "adamw",
    "optimizer.learning_rate": 0.001,
    "optimizer.weight_decay": 0.0,
}

# Zhao, Wang and Huang (2020): the network alone.
FM_RESNET: Changes = {
    "model.stem_widths": (16,),
    "model.stem_strides": (1,),
    "model.stem_norm": False,
    "model.block": "preactivation",
    "model.depths": (8, 8, 8),
    "model.widths": (16, 32, 64),
    "model.strides": (1, 2, 2),
    "model.se_units": 0,
    "model.primary_kernel": 5,
    "model.primary_norm": "capsule",
    "model.primary_squash": False,
    "model.hidden_types": (32, 16),
    "model.hidden_raw_pose": True,
    "model.routing": "fm_original",
    "model.attention_capsules": False,
}

# STAR-Caps without its sizes. The geometry, loss and recipe are our reconstruction.
STARCAPS: Changes = {
    "model.stem_strides": (2,),
    "model.stem_kernel": 5,
    "model.stem_norm": True,
    "model.depths": (),
    "model.widths": (),
    "model.strides": (),
    "model.primary_kernel": 1,
    "model.primary_stride": 1,
    "model.primary_squash": False,
    "model.hidden_kernels": (3, 3),
    "model.hidden_strides": (2, 1),
    "model.vote_init_std": 0.5,
    "model.routing": "star",
    "model.attention_capsules": False,
    "optimizer.name": "adamw",
    "optimizer.weight_decay": 0.0,
    "optimizer.schedule": "linear",
    "optimizer.warmup_fraction": 0.02,
}
_SEPARATE: Changes = {"model.routing_options.separate_weights": True}
STARCAPS_ABLATIONS: dict[str, Changes] = {
    "no_router": {"model.routing_options.router": False},
    "separate_weights": _SEPARATE,
    "no_attention": {**_SEPARATE, "model.routing_options.attention": False},
}


def starcaps_sizes(stem: int, primary: int, first: int, second: int) -> Changes:
    """The paper's {A, B, C, D}."""
    return {
        "model.stem_widths": (stem,),
        "model.primary_types": primary,
        "model.hidden_types": (first, second),
    }


def starcaps_variant(variant: str, **others: Changes) -> Changes:
    """Reads a list such as `32,4,64,4,10,no_router`."""
    words = [word.strip("{} ") for word in variant.split(",")]
    changes: Changes = {}
    for word in words:
        if not word.isdecimal():
            changes |= choose(word, STARCAPS_ABLATIONS | others)
    if sizes := [int(word) for word in words if word.isdecimal()]:
        if len(sizes) not in (4, 5):
            raise errors.UserError(
                f"STAR-Caps takes the sizes A,B,C,D or A,B,C,D,E, not {variant!r}."
            )
        changes |= starcaps_sizes(*sizes[:4])
    return changes


def choose(variant: str, variants: dict[str, Changes]) -> Changes:
    """The changes for a config's `:variant`; none for the empty one."""
    if variant and variant not in variants:
        raise errors.unknown_name("variant", variant, variants)
    return variants.get(variant, {})
