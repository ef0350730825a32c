"""`custom` on the leaf outlines of UCR's OSULeaf, beside its matched CNN.

widecaps sweep --sweep=experiments/sweeps/osuleaf.py --config.data.path=OSULeaf --workdir=DIR
"""

CONFIG = "custom"
VARIANTS = {"WideCaps": {}, "CNN": {"model.routing": "none", "model.control": "matched"}}
OVER = {"seed": list(range(5))}
FIXED = {"data.path": "OSULeaf", "data.validation_fraction": 0.0, "train.epochs": 150}
BASELINE = "CNN"
MEASURES = ("test_accuracy",)
