"""Routing: from votes `[..., children, parents, dim]` to the parent capsules."""

from widecaps_jax.routing.attention import attention_routing
from widecaps_jax.routing.base import Children, Routed, Router
from widecaps_jax.routing.conformance import check_routing
from widecaps_jax.routing.dynamic import dynamic_routing, uniform_routing
from widecaps_jax.routing.em import em_routing
from widecaps_jax.routing.fm import fm_original_routing, fm_routing
from widecaps_jax.routing.inverted_dot import inverted_dot_routing
from widecaps_jax.routing.self_route import self_routing
from widecaps_jax.routing.star import straight_through_routing

__all__ = [
    "Children",
    "Routed",
    "Router",
    "attention_routing",
    "check_routing",
    "dynamic_routing",
    "em_routing",
    "fm_original_routing",
    "fm_routing",
    "inverted_dot_routing",
    "self_routing",
    "straight_through_routing",
    "uniform_routing",
]
