"""Does `dynamic` route, and why is `em` fragile? The quickstart, scored on validation images."""

_SHARPNESS = "model.routing_options.sharpness"
_DYNAMIC, _EM = {"model.routing": "dynamic"}, {"model.routing": "em"}

CONFIG = "quickstart"
FIXED = {"data.validation_fraction": 0.2, "train.evaluate_test": False}
VARIANTS = {
    "uniform": {"model.routing": "uniform"},
    "dynamic": _DYNAMIC,
    "dynamic, votes not scaled": {**_DYNAMIC, "model.vote_scale": "one"},
    "dynamic, sharpness 8": {**_DYNAMIC, _SHARPNESS: 8.0},
    "dynamic, its authors' head": {"config": "quickstart:dynamic"},
    "em": _EM,
    "em, no gate": {**_EM, "model.attention_capsules": False},
    "em, sharpness 10": {**_EM, _SHARPNESS: 10.0},
    "em, one round": {**_EM, "model.routing_options.iterations": 1},
    "em, its authors' head": {"config": "quickstart:em"},
}
TAKE = ("network",)
MEASURES = ("validation_accuracy", "entropy")
OVER = {"seed": [0, 1, 2]}
