"""Turns a router's name, function or module into something that a layer can build."""

import functools
from collections.abc import Mapping

from widecaps_jax import errors, plugins
from widecaps_jax.routing import (
    attention,
    dynamic,
    em,
    fm,
    inverted_dot,
    revision,
    self_route,
    star,
    vb,
)
from widecaps_jax.routing.spec import RouterSpec, RouterTarget, check_complete, check_options

RouterLike = str | RouterTarget | RouterSpec
NO_CAPSULES = "none"
BUILT_IN: dict[str, RouterTarget] = {
    "fm": fm.fm_routing,
    "fm_original": fm.fm_original_routing,
    "star": star.StarRouter,
    "dynamic": dynamic.dynamic_routing,
    "capsnet": dynamic.CapsNetRouter,
    "uniform": dynamic.uniform_routing,
    "em": em.EMRouter,
    "self": self_route.SelfRouter,
    "inverted_dot": inverted_dot.InvertedDotRouter,
    "attention": attention.AttentionRouter,
    "vb": vb.VBRouter,
}


def is_built_in(router: RouterSpec) -> bool:
    return any(router.target is target for target in BUILT_IN.values())


def find(
    router: RouterLike,
    options: Mapping[str, object] | None = None,
    code: plugins.Code | None = None,
) -> RouterSpec:
    """As `resolve`, but the router may still lack arguments."""
    if isinstance(router, RouterSpec):
        return router
    if router == NO_CAPSULES:
        raise errors.UserError(f"{router!r} is the control without capsules, and has no router.")
    known = BUILT_IN | {NO_CAPSULES: BUILT_IN["fm"]}  # So that a misspelling suggests it too.
    name = router if isinstance(router, str) else getattr(router, "__name__", type(router).__name__)
    target: RouterTarget = plugins.find("router", router, known, code)
    bound: dict[str, object] = {}
    if isinstance(target, functools.partial) and not target.args and not vars(target):
        bound, target = target.keywords, target.func
        name = name if isinstance(router, str) else getattr(target, "__name__", name)
    check_options(RouterSpec(name, target, tuple((options or {}).items())))
    return RouterSpec(name, target, tuple(sorted({**bound, **(options or {})}.items())))


def resolve(
    router: RouterLike,
    options: Mapping[str, object] | None = None,
    code: plugins.Code | None = None,
) -> RouterSpec:
    found = find(router, options, code)
    check_complete(found)
    return found


def in_force(router: RouterLike) -> RouterSpec:
    """As `resolve`, with the defaults of the revision that the model was trained under."""
    found = resolve(router)
    is_earlier = revision.is_first() and found.target is em.EMRouter
    return found.with_default("iterations", 3) if is_earlier else found
