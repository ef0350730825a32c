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

# Each router's head as its authors have it. How many capsules there are stays the config's.
_PLAIN: Changes = {"model.attention_capsules": False, "model.vote_norm": False}
_GATED: Changes = {**_PLAIN, "model.primary_squash": False, "model.primary_activation": "gate"}
_VECTORS: Changes = {**_PLAIN, "model.primary_dim": 8, "model.primary_norm": "none"}
HEADS: dict[str, Changes] = {
    "fm_original": {
        "model.routing": "fm_original",
        "model.primary_kernel": 5,
        "model.primary_norm": "capsule",
        "model.hidden_types": (32, 16),
        "model.hidden_raw_pose": True,
        "model.attention_capsules": False,
    },
    "dynamic": {
        **_VECTORS,
        "model.routing": "capsnet",
        "model.votes": "vector",
        "model.vote_init_std": 0.1,
        "model.decoder_widths": (512, 1024),
        "loss.reconstruction_weight": 0.001,  # Their 0.0005, beside a margin loss that is halved.
    },
    "em": {
        **_GATED,
        "model.routing": "em",
        "model.routing_options.iterations": 3,
        "model.routing_options.variance_floor": 1e-12,
        "model.vote_init_std": 0.1,
    },
    "self": {
        **_GATED,
        "model.routing": "self",
        "model.routing_options.zero_start": True,
        "model.votes": "vector",
        "model.class_votes": False,
    },
    "inverted_dot": {
        **_PLAIN,
        "model.routing": "inverted_dot",
        "model.routing_options.iterations": 2,
        "model.routing_options.learned_norm": True,
        "model.primary_kernel": 1,
        "model.primary_norm": "layer",
        "model.primary_squash": False,
    },
    "attention": {**_VECTORS, "model.routing": "attention", "model.votes": "vector"},
}

# Sabour, Frosst and Hinton (2017): their network for MNIST, and that for CIFAR-10.
CAPSNET: Changes = {
    **HEADS["dynamic"],
    "model.architecture": "capsnet",
    "model.stem_widths": (256,),
    "model.stem_strides": (1,),
    "model.stem_kernel": 9,
    "model.stem_norm": False,
    "model.padding": "VALID",
    "model.depths": (),
    "model.widths": (),
    "model.strides": (),
    "model.primary_types": 32,
    "model.primary_kernel": 9,
    "optimizer.name": "adamw",
    "optimizer.learning_rate": 0.001,
    "optimizer.weight_decay": 0.0,
}
CAPSNET_CIFAR10: Changes = {
    **CAPSNET,
    "model.crop": 24,
    "model.padding": "SAME",
    "model.primary_types": 64,
    "model.routing_options.leaky": True,
    "model.decoder_widths": (),
}

# Zhao, Wang and Huang (2020): the network alone.
FM_RESNET: Changes = {
    **HEADS["fm_original"],
    "model.standardize": True,
    "model.stem_widths": (16,),
    "model.stem_strides": (1,),
    "model.stem_norm": False,
    "model.block": "raw_skip",
    "model.depths": (8, 8, 8),
    "model.widths": (16, 32, 64),
    "model.strides": (1, 2, 2),
    "model.se_units": 0,
}

# STAR-Caps without its sizes. The geometry, loss and recipe are our reconstruction.
STARCAPS: Changes = {
    "model.architecture": "starcaps",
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
