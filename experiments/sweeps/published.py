"""The papers' rows and our controls, the most important first. experiments/reproduce.py runs it."""

PUBLISHED = {
    "cifar10:fast": "96.01",
    "cifar10": "96.01",
    "fashion_mnist:short": "95.59",
    "fashion_mnist:fast": "95.59",
    "starcaps_mnist": "99.59",
    "fashion_mnist": "95.59",
    "starcaps_cifar10": "91.23",
    "svhn": "97.26",
    "cifar10:v1": "94.66",
    "cifar10:v2": "95.15",
    "cifar10:v3": "95.35",
    "cifar10:v4": "95.71",
    "cifar10:fm_resnet": "93.20",
    "cifar10:capsnet": "89.71 (an ensemble of seven)",
    "starcaps_cifar100": "67.66",
    "efficient_capsnet": "99.74",
    "deepcaps": "92.74 (perhaps an ensemble of seven)",
    "vb_capsnet:fashion_mnist": "94.8 (a larger network)",
    "starcaps_cifar10:long": "91.23",
    "starcaps_cifar10:long,cnn": "",
    "starcaps_cifar10:deep_stem,long": "",
    "starcaps_mnist:32,4,64,4,10": "99.48",
    "starcaps_mnist:32,4,64,4,10,no_router": "98.37",
    "cifar100:fast": "",
}
VARIANTS = {spec: {"config": spec} for spec in PUBLISHED}
FIXED = {"train.checkpoint_every_steps": 10_000}  # A save holds the card up for a second or more.
