"""Which objective does `pretrain` take? Each is fine-tuned, and scored on validation images.

First pretrain with each:

widecaps --config=pretrain --config.data.name=cifar10 --config.train.epochs=4 \
    --workdir=runs/try-vicreg
widecaps --config=pretrain:masked --config.data.name=cifar10 --config.train.epochs=4 \
    --workdir=runs/try-masked
"""

CONFIG = "pretrain:finetune"
FIXED = {"data.name": "cifar10", "data.shots": 100, "data.validation_limit": 2000}
FIXED |= {"train.evaluate_test": False, "optimizer.adam_learning_rate": 0.03}
VARIANTS = {name: {"train.init_from": f"runs/try-{name}"} for name in ("vicreg", "masked")}
OVER = {"optimizer.learning_rate": [0.003, 0.03]}
