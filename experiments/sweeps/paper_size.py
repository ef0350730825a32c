"""The papers' own models, as their configs stand. Needs a GPU."""

PUBLISHED = {"cifar10": 96.01, "starcaps_mnist": 99.59, "starcaps_cifar10": 91.23}
FIXED = {"train.checkpoint_every_steps": 10_000}
OVER = {"config": [*PUBLISHED, "cifar10:fast"]}
