"""Flax modules for your own networks. They take signals, images or volumes, channels last."""

from widecaps_jax.layers.blocks import Basic, Block, Bottleneck, Excitation, Preactivation
from widecaps_jax.layers.capsules import CapsuleLayer, Capsules, PrimaryCapsules
from widecaps_jax.layers.conv import Conv, ConvTransposed, Norm
from widecaps_jax.layers.conv_capsules import ConvCapsuleLayer, ConvCapsuleTransposed
from widecaps_jax.layers.decoder import Decoder
from widecaps_jax.layers.head import AttentionCapsules, CapsuleHead, HiddenLayer, Output
from widecaps_jax.layers.presence import Presence
from widecaps_jax.layers.readout import Readout
from widecaps_jax.layers.votes import VoteTransform

__all__ = [
    "AttentionCapsules",
    "Basic",
    "Block",
    "Bottleneck",
    "CapsuleHead",
    "CapsuleLayer",
    "Capsules",
    "Conv",
    "ConvCapsuleLayer",
    "ConvCapsuleTransposed",
    "ConvTransposed",
    "Decoder",
    "Excitation",
    "HiddenLayer",
    "Norm",
    "Output",
    "Preactivation",
    "Presence",
    "PrimaryCapsules",
    "Readout",
    "VoteTransform",
]
