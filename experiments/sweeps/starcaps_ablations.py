"""Do the ablations of STAR-Caps' supplement hold on MNIST?"""

from widecaps_jax.config import presets

CONFIG = "starcaps_mnist:cpu"
FIXED = {"train.epochs": 4}
VARIANTS = {"whole": {}, **presets.STARCAPS_ABLATIONS}
OVER = {"seed": [0, 1, 2]}
