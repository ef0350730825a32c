"""Turns a router's name, function or module into something that a layer can build."""

from collections.abc import Mapping

from widecaps_jax import errors, parts
from widecaps_jax.routing import attention, dynamic, em, fm, inverted_dot, self_route, star, vb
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
    router: RouterLike, options: Mapping[str, object] | None = None, code: parts.Code | None = None
) -> RouterSpec:
    """As `resolve`, but the router may still lack arguments."""
    if isinstance(router, RouterSpec):
        return router
    if router == NO_CAPSULES:
        raise errors.UserError(f"{router!r} is the control without capsules, and has no router.")
    known: dict[str, RouterTarget] = {
        **BUILT_IN,
        NO_CAPSULES: fm.fm_routing,
    }  # So that a misspelling suggests it too.
    name = router if isinstance(router, str) else getattr(router, "__name__", type(router).__name__)
    target: RouterTarget = parts.find("router", router, known, code)
    found = RouterSpec(name, target, tuple(sorted((options or {}).items())))
    check_options(found)
    return found


def resolve(
    router: RouterLike, options: Mapping[str, object] | None = None, code: parts.Code | None = None
) -> RouterSpec:
    found = find(router, options, code)
    check_complete(found)
    return found
