"""Every config key, with its default, range and meaning. The defaults are the WideCaps paper's."""

from widecaps_jax.config.keys import data, model, recipe, train
from widecaps_jax.config.keys.option import Option

ROUTING_OPTIONS = "model.routing_options"  # A section whose keys only the router knows.
NETWORK_OPTIONS = "model.network_options"  # Likewise, for the fields of `model.network`.
OPEN_SECTIONS = (ROUTING_OPTIONS, NETWORK_OPTIONS)
ROUTER_OPTIONS = (  # For hints.
    *("attention", "cosine", "gate_units", "iterations", "leaky", "learned_norm", "noise"),
    *("offsets", "pose_norm", "raw_pose", "router", "separate_weights", "sharpness"),
    *("variance_floor", "width", "zero_start"),
)

OPTIONS: dict[str, Option] = {
    "seed": Option(0, int, "Seeds the weights, subsets, order and augmentation.", 0, 2**31 - 1),
    **data.OPTIONS,
    **model.OPTIONS,
    **recipe.OPTIONS,
    **train.OPTIONS,
}

PLUGINS = tuple(key for key, option in OPTIONS.items() if option.is_plugin)
MODEL_PLUGINS = tuple(k for k in PLUGINS if k.startswith("model."))  # All that predicting needs.
OBJECTIVE_PLUGINS = ("train.objective", "augment.function")  # What a model without labels adds.

# These may change when a run resumes. `train.epochs` may only grow, and the data must be the same.
RESUMABLE = frozenset(
    {
        "data.name",
        "data.path",
        "model.architecture",  # Given the same keys, all three have the same weights and results.
        "train.epochs",
        "train.concurrent_graphs",
        "train.remat",
        "train.steps_per_call",
        "train.stop_after_steps",
        "train.checkpoint_every_steps",
        "train.log_every_steps",
        "train.profile_steps",
    }
)
