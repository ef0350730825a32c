"""Digits at any angle: the p4 model against a plain one with as many parameters."""

VARIANTS = {"plain": {"config": "rotated_mnist"}, "p4": {"config": "rotated_mnist:p4"}}
SEARCH = {"changes": {"train.epochs": 7}}
TAKE = ("network",)
OVER = {"seed": [0, 1, 2]}
