"""`imagenet:imagenette` beside its matched CNN. Each run takes one core up to two hours.

widecaps sweep --sweep=experiments/sweeps/imagenette.py --config.data.path=imagenette --workdir=DIR
"""

CONFIG = "imagenet:imagenette"
VARIANTS = {"WideCaps": {}, "CNN": {"model.routing": "none", "model.control": "matched"}}
OVER = {"seed": [0]}
FIXED = {"data.path": "imagenette"}
MEASURES = ("test_accuracy", "validation_accuracy")
