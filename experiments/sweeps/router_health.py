"""Does `dynamic` route, and why is `em` fragile? The quickstart, scored on validation images."""

_SHARPNESS = "model.routing_options.sharpness"
_DYNAMIC = {"model.routing": "dynamic"}
_EM = {"model.routing": "em", "model.routing_options.iterations": 3}  # As in its paper.
_NUDGED = {"optimizer.learning_rate": 0.03000003}  # By a millionth, as other rounding would.

CONFIG = "quickstart"
FIXED = {"data.validation_fraction": 0.2, "train.evaluate_test": False}
VARIANTS = {
    "uniform": {"model.routing": "uniform"},
    "dynamic": _DYNAMIC,
    "dynamic, nudged": {**_DYNAMIC, **_NUDGED},
    "dynamic, votes not scaled": {**_DYNAMIC, "model.vote_scale": "one"},
    "dynamic, sharpness 8": {**_DYNAMIC, _SHARPNESS: 8.0},
    "dynamic, its authors' head": {"config": "quickstart:dynamic"},
    "em": _EM,
    "em, nudged": {**_EM, **_NUDGED},
    "em, no gate": {**_EM, "model.attention_capsules": False},
    "em, sharpness 10": {**_EM, _SHARPNESS: 10.0},
    "em, two rounds": {**_EM, "model.routing_options.iterations": 2},
    "em, one round": {**_EM, "model.routing_options.iterations": 1},
    "em, its authors' head": {"config": "quickstart:em"},
}
TAKE = ("network",)
MEASURES = ("validation_accuracy", "entropy")
OVER = {"seed": [0, 1, 2]}
