"""Does routing matter, and at what cost in time? Every router on one backbone, on Fashion-MNIST."""

# Each row's best in routers_search.py.
_RATES = {
    "fm": 0.03,
    "fm_original": 0.1,
    "star": 0.03,
    "dynamic": 0.1,
    "em": 0.03,
    "self": 0.01,
    "inverted_dot": 0.1,
    "attention": 0.01,
    "uniform": 0.03,
    "none": 0.03,
}

CONFIG = "quickstart"
FIXED = {"data.name": "fashion_mnist", "model.attention_capsules": False, "train.epochs": 12}
VARIANTS = {
    name: {"model.routing": name, "optimizer.adam_learning_rate": rate}
    for name, rate in _RATES.items()
}
OVER = {"seed": [0, 1, 2]}
