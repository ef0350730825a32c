"""`custom` on the leaf outlines of UCR's OSULeaf, beside its matched CNN.

widecaps sweep --sweep=experiments/sweeps/osuleaf.py --config.data.path=OSULeaf --workdir=DIR
"""

CONFIG = "custom"
VARIANTS = {"WideCaps": {}, "CNN": {"model.routing": "none", "model.control": "matched"}}
OVER = {"seed": list(range(5))}
FIXED = {
    "data.path": "OSULeaf",
    "data.validation_fraction": 0.0,
    "train.epochs": 150,
    # An outline may start anywhere, and a leaf may have any size.
    "augment.shift": 13,
    "augment.min_crop_area": 0.7,
    "model.share_votes": True,
}
BASELINE = "CNN"
MEASURES = ("test_accuracy",)
