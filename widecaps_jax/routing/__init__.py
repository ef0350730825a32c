"""Routing: from votes `[..., children, parents, dim]` to the parent capsules."""

from widecaps_jax.routing.attention import AttentionRouter, attention_routing
from widecaps_jax.routing.base import Children, Routed, Router, count_children, declares
from widecaps_jax.routing.conformance import Conformance, check_routing
from widecaps_jax.routing.couplings import coupled, flat_couplings
from widecaps_jax.routing.dynamic import CapsNetRouter, dynamic_routing, uniform_routing
from widecaps_jax.routing.em import EMRouter, em_routing
from widecaps_jax.routing.fm import fm_original_routing, fm_routing
from widecaps_jax.routing.inverted_dot import InvertedDotRouter, inverted_dot_routing
from widecaps_jax.routing.self_route import SelfRouter, self_routing
from widecaps_jax.routing.star import StarRouter, straight_through_routing
from widecaps_jax.routing.vb import VBRouter, vb_routing

__all__ = [
    "AttentionRouter",
    "CapsNetRouter",
    "Children",
    "Conformance",
    "EMRouter",
    "InvertedDotRouter",
    "Routed",
    "Router",
    "SelfRouter",
    "StarRouter",
    "VBRouter",
    "attention_routing",
    "check_routing",
    "count_children",
    "coupled",
    "declares",
    "dynamic_routing",
    "em_routing",
    "flat_couplings",
    "fm_original_routing",
    "fm_routing",
    "inverted_dot_routing",
    "self_routing",
    "straight_through_routing",
    "uniform_routing",
    "vb_routing",
]
