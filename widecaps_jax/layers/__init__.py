"""Flax modules to build your own networks from. Images and feature maps are channels last."""

from widecaps_jax.layers.blocks import Basic, Block, Bottleneck, Excitation, Preactivation
from widecaps_jax.layers.capsules import CapsuleLayer, Capsules, PrimaryCapsules, VoteTransform
from widecaps_jax.layers.conv import Conv, Norm
from widecaps_jax.layers.decoder import Decoder
from widecaps_jax.layers.head import AttentionCapsules, CapsuleHead, HiddenLayer, Output
from widecaps_jax.layers.presence import Presence

__all__ = [
    "AttentionCapsules",
    "Basic",
    "Block",
    "Bottleneck",
    "CapsuleHead",
    "CapsuleLayer",
    "Capsules",
    "Conv",
    "Decoder",
    "Excitation",
    "HiddenLayer",
    "Norm",
    "Output",
    "Preactivation",
    "Presence",
    "PrimaryCapsules",
    "VoteTransform",
]
