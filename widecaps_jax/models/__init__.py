"""The networks, one file for each paper's. They take plain arguments, never a config."""

import flax.linen as nn

from widecaps_jax.models.backbone import Backbone
from widecaps_jax.models.capsnet import CapsNet
from widecaps_jax.models.capsule_unet import CapsuleUNet
from widecaps_jax.models.cnn import CNN
from widecaps_jax.models.deepcaps import DeepCaps
from widecaps_jax.models.efficient_capsnet import EfficientCapsNet
from widecaps_jax.models.segcaps import SegCaps
from widecaps_jax.models.starcaps import StarCaps
from widecaps_jax.models.ucaps import UCaps
from widecaps_jax.models.unet import UNet
from widecaps_jax.models.vb_capsnet import VBCapsNet
from widecaps_jax.models.widecaps import WideCaps

BUILT_IN: dict[str, type[nn.Module]] = {  # The values of `model.network`.
    "widecaps": WideCaps,
    "starcaps": StarCaps,
    "capsnet": CapsNet,
    "efficient_capsnet": EfficientCapsNet,
    "deepcaps": DeepCaps,
    "vb_capsnet": VBCapsNet,
    "capsule_unet": CapsuleUNet,
    "segcaps": SegCaps,
    "ucaps": UCaps,
    "unet": UNet,
}
__all__ = [
    "CNN",
    "Backbone",
    "CapsNet",
    "CapsuleUNet",
    "DeepCaps",
    "EfficientCapsNet",
    "SegCaps",
    "StarCaps",
    "UCaps",
    "UNet",
    "VBCapsNet",
    "WideCaps",
]
