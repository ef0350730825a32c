"""Does pretraining without labels help? CIFAR-10, with 100 labels a class.

First pretrain both networks on the training images:

widecaps --config=pretrain --config.data.name=cifar10 --workdir=runs/pretrain
widecaps --config=pretrain --config.data.name=cifar10 --workdir=runs/pretrain-cnn \
    --config.model.routing=none --config.model.control=matched
"""

CONFIG = "pretrain:finetune"
FIXED = {"data.name": "cifar10", "data.shots": 100, "data.validation_limit": 2000}
_CNN = {"model.routing": "none", "model.control": "matched"}
VARIANTS = {
    "capsules": {},
    "capsules, pretrained": {"train.init_from": "runs/pretrain"},
    "CNN": _CNN,
    "CNN, pretrained": {**_CNN, "train.init_from": "runs/pretrain-cnn"},
}
BASELINE = "capsules"
SEARCH = {"rates": (0.003, 0.01, 0.03)}
OVER = {"seed": [0, 1, 2]}
MEASURES = ("test_accuracy",)
