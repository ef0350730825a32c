"""Do capsules help on a frozen DINOv2? CIFAR-10, with 50 images a class."""

CONFIG = "transfer"
FIXED = {"data.name": "cifar10", "data.shots": 50, "data.test_limit": 2000}
VARIANTS = {
    "capsules": {},
    "pooled": {"model.routing": "none"},
    "matched": {"model.routing": "none", "model.control": "matched"},
}
SEARCH = {"rates": (0.001, 0.003, 0.01)}
OVER = {"seed": [0, 1, 2]}
