"""The properties that every router should have."""

import copy
import dataclasses
import functools
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from widecaps_jax import errors
from widecaps_jax.plugins import blame
from widecaps_jax.routing import couplings, registry
from widecaps_jax.routing.base import Children, Routed
from widecaps_jax.routing.spec import RouterSpec, check_complete, route, takes_mask

_SIZES = {"b": 3, "i": 12, "j": 5, "d": 16}  # Batch, children, parents, dim.
_TYPES = 4
# The axes of arguments that no layer gives, so that functions which need them can be checked too.
_ARGUMENTS = {
    "child_activation": "bi",
    "route_logits": "bij",
    "gate_logits": "bij",
    "attention": "bijd",
    "bias": "ij",
    "beta_a": "j",
    "beta_u": "j",
}
_OUTPUTS = {"pose": "bjd", "logit": "bj", "activation": "bj", "coupling": "bij"}
Arrays = dict[str, Any]


class _Subject:
    """A router as a function of named arrays, called as a layer calls it, with seeded values."""

    def __init__(self, spec: registry.RouterLike, options: Mapping[str, object]) -> None:
        self.router = registry.find(spec, options)
        required = [k for k, p in self.router.parameters().items() if p.default is p.empty]
        self._extra = {k: _ARGUMENTS[k] for k in required if k in _ARGUMENTS and k not in options}
        self.axes = {"votes": "bijd", "child_pose": "bid", "child_activation": "bi", **self._extra}
        self.can_be_called = set(required) <= self._extra.keys() | options.keys()
        rng = np.random.default_rng(0)
        self.inputs: Arrays = {}
        for name, axes in self.axes.items():
            values = jnp.array(rng.normal(size=[_SIZES[axis] for axis in axes]), jnp.float32)
            self.inputs[name] = (
                jax.nn.sigmoid(values) if name in ("attention", "child_activation") else values
            )
        if self.can_be_called and not getattr(self._module(self.inputs), "vote_per_parent", True):
            self.inputs["votes"] = self.inputs["votes"][:, :, :1]

    def _module(self, inputs: Arrays) -> nn.Module:
        options = (*self.router.options, *((name, inputs[name]) for name in self._extra))
        return dataclasses.replace(self.router, options=options).build(parent=None)

    @staticmethod
    def _children(inputs: Arrays) -> Children:
        layout = (_TYPES, inputs["child_activation"].shape[-1] // _TYPES, _SIZES["j"])
        pose, activation = inputs["child_pose"], inputs["child_activation"]
        return Children(pose, activation, *layout, mask=inputs.get("mask"))

    @functools.cached_property
    def variables(self) -> Arrays:
        """As a run begins with them: made in evaluation mode."""
        arguments = (self.inputs["votes"], self._children(self.inputs), False)
        with jax.ensure_compile_time_eval():  # Real arrays, even if this call is being traced.
            made = self._module(self.inputs).init(jax.random.key(0), *arguments)
        return {"params": {}} | {
            k: v for k, v in made.items() if k not in ("losses", "diagnostics")
        }

    def applied(
        self, inputs: Arrays, params: Arrays, train: bool
    ) -> tuple[Routed, jax.Array | int]:
        """The result, and the sum of the losses that were sown."""
        mutable = ["losses", "diagnostics", *(self.variables.keys() - {"params"})] if train else []
        rngs = {"params": jax.random.key(1)} if train else None  # It serves every stream.
        module = self._module(inputs).bind(
            self.variables | {"params": params}, rngs=rngs, mutable=mutable
        )
        routed = route(self.router, module, inputs["votes"], self._children(inputs), train)
        return routed, sum(map(jnp.mean, jax.tree.leaves(module.variables.get("losses", {}))))

    def __call__(self, inputs: Arrays, train: bool = False) -> Routed:
        return self.applied(inputs, self.variables["params"], train)[0]

    def changed(self, axis: str, change: Callable[[Any, int], Any]) -> Arrays:
        """The inputs, with `change(array, position of the axis)` applied to those that have it."""
        return {
            k: change(x, self.axes[k].index(axis)) if axis in self.axes[k] else x
            for k, x in self.inputs.items()
        }

    def mapped_axes(self) -> dict[str, int | None]:
        return {name: 0 if "b" in axes else None for name, axes in self.axes.items()}

    def gradients(
        self,
        inputs: Arrays,
        params: Arrays,
        train: bool,
        fields: Sequence[str] = Routed._fields[:3],
    ) -> tuple[Arrays, Arrays]:
        """Of a fixed mixture of these fields, for the inputs and for the parameters."""

        def total(inputs: Arrays, params: Arrays) -> jax.Array | int:
            routed, sown = self.applied(inputs, params, train)
            chosen = [getattr(routed, field) for field in fields]
            return sown + sum(jnp.vdot(x, jnp.cos(jnp.arange(x.size))) for x in chosen)

        return jax.grad(total, (0, 1))(inputs, params)

    def trained_params(self) -> Arrays:
        """Away from their first values, where a zero may rightly block a gradient for one step."""
        rng = np.random.default_rng(1)
        return jax.tree.map(
            lambda x: x + rng.uniform(0.05, 0.1, x.shape).astype(x.dtype), self.variables["params"]
        )


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def _same(found: Routed, expected: Routed, problem: str, tolerance: float = 1e-3) -> None:
    for field, *pair in zip(Routed._fields, found, expected, strict=True):
        if pair[1] is not None:
            a, b = (np.asarray(x, np.float32) for x in pair)
            close = np.allclose(
                a.reshape(b.shape), b, tolerance, tolerance * np.abs(b).max(), equal_nan=True
            )
            _require(close, f"the {field} {problem}")


def _arguments(subject: _Subject) -> None:
    check_complete(subject.router)


def _shapes(subject: _Subject) -> None:
    for change in (lambda x, _: x, lambda x, _: x[0], lambda x, _: jnp.stack([x, x])[None]):
        subject(subject.changed("b", change))


def _jit(subject: _Subject) -> None:
    _same(jax.jit(subject)(subject.inputs), subject(subject.inputs), "changes under jit")


def _vmap(subject: _Subject) -> None:
    mapped = jax.vmap(subject, (subject.mapped_axes(),))(subject.inputs)
    _same(mapped, subject(subject.inputs), "changes under vmap")


def _pmap(subject: _Subject) -> None:
    inputs = subject.changed("b", lambda x, _: jnp.stack([x] * jax.local_device_count()))
    mapped = jax.device_get(jax.pmap(subject, in_axes=(subject.mapped_axes(),))(inputs))
    _same(jax.tree.map(lambda x: x[-1], mapped), subject(subject.inputs), "changes under pmap")


def _order(axis: str, problem: str) -> Callable[[_Subject], None]:
    def check(subject: _Subject) -> None:
        routed = subject(subject.inputs)._asdict()
        count = _SIZES[axis]
        # These two generate all orders.
        for order in (np.roll(np.arange(count), 1), np.array([1, 0, *range(2, count)])):
            expected = [
                x
                if x is None or axis not in _OUTPUTS[k]
                else jnp.take(x, order, _OUTPUTS[k].index(axis))
                for k, x in routed.items()
            ]
            permuted = subject.changed(axis, lambda x, at, order=order: jnp.take(x, order, at))  # type: ignore[misc]
            _same(subject(permuted), Routed(*expected), problem)

    return check


def _independence(subject: _Subject) -> None:
    before = subject(subject.inputs)
    for kept in (0, _SIZES["b"] - 1):
        inputs = subject.changed("b", lambda x, _, k=kept: (3 * jnp.abs(x)).at[k].set(x[k]))  # type: ignore[misc]
        pair = jax.tree.map(lambda x, k=kept: x[k], (subject(inputs), before))
        _same(pair[0], pair[1], "of one image depends on the others")


def _named(params: Arrays) -> Iterator[tuple[str, jax.Array]]:
    for path, x in jax.tree.leaves_with_path(params):
        yield jax.tree_util.keystr(path, simple=True, separator="."), x


def _finite(scale: float, modes: Sequence[bool] = (False, True)) -> Callable[[_Subject], None]:
    def check(subject: _Subject) -> None:
        inputs = subject.inputs | {"votes": subject.inputs["votes"] * scale}
        params = subject.variables["params"]
        for train in modes if subject.router.is_module else modes[-1:]:
            routed, sown = subject.applied(inputs, params, train)
            of_inputs, of_params = subject.gradients(inputs, params, train)
            results = {**routed._asdict(), "sown loss": sown, "gradient": of_inputs["votes"]}
            results |= {f"gradient of {name}": x for name, x in _named(of_params)}
            for what, x in results.items():
                problem = f"the {what} is not finite{' in training' if train else ''}"
                _require(x is None or jnp.isfinite(x).all(), problem)

    return check


def _training(subject: _Subject) -> None:
    jax.eval_shape(functools.partial(subject, train=True), subject.inputs)
    _finite(1, [True])(subject)


def _gradient(subject: _Subject) -> None:
    """Through what is scored: the logit for cross-entropy, and else the activation."""
    field = "logit" if subject.router.loss == "cross_entropy" else "activation"
    found, _ = subject.gradients(subject.inputs, subject.trained_params(), True, [field])
    reached = any(jnp.any(x != 0) for x in found.values())
    _require(reached, f"no gradient reaches the votes or the children from the {field}")


def _parameters(subject: _Subject) -> None:
    _, found = subject.gradients(subject.inputs, subject.trained_params(), True)
    for name, x in _named(found):
        _require(jnp.isfinite(x).all(), f"the gradient of {name} is not finite")
        _require(jnp.any(x != 0), f"no gradient reaches the parameter {name}")


def _bfloat16(subject: _Subject) -> None:
    low = subject.inputs["votes"].astype(jnp.bfloat16)
    found, expected = (
        subject({**subject.inputs, "votes": v}) for v in (low, low.astype(jnp.float32))
    )
    _same(found, expected, "is far from its value in float32", tolerance=0.1)


def _mask(subject: _Subject) -> None:
    """With the last window position masked, as if it were not there."""
    kept, params = _SIZES["i"] - _TYPES, subject.trained_params()
    fewer = copy.copy(subject)
    fewer.inputs = subject.changed("i", lambda x, at: jnp.take(x, np.arange(kept), at))
    vars(fewer).pop("variables", None)

    def cut(like: Any, tree: Any) -> Any:
        return jax.tree.map(lambda small, x: x[*map(slice, small.shape)], like, tree)

    expected = fewer.applied(fewer.inputs, cut(fewer.variables["params"], params), False)[0]
    mask = np.broadcast_to(np.arange(_SIZES["i"]) < kept, (_SIZES["b"], _SIZES["i"]))
    found = subject.applied(subject.inputs | {"mask": mask}, params, False)[0]
    _same(found, expected._replace(coupling=None), "depends on children that are masked")


def _unmasked(subject: _Subject, error: Exception) -> str | None:
    """What to add, for a router that fails `_mask` and has not claimed to take one."""
    router = subject.router
    if not isinstance(error, AssertionError) or (
        not router.is_module and takes_mask(router.target)
    ):
        return None
    where = "Read `children.mask`" if router.is_module else "Add the argument `mask=None`"
    return (
        f"{error}. Their votes are 0, but they must not be counted either. {where}, which is None, "
        "or True in [..., children] for those that are present"
    )


def has_couplings(router: RouterSpec) -> bool:
    """Whether it passes any through `coupled`, so that they can be held flat."""
    subject, witness = _Subject(router, {}), couplings.Witness()
    with couplings.flat_couplings(witness):
        jax.eval_shape(subject, subject.inputs)
    return witness.was_asked


def require_mask(router: RouterSpec) -> None:
    """Refuses a router of the user's that would count the children that are masked."""
    with jax.ensure_compile_time_eval(), jax.default_matmul_precision("highest"):
        try:
            _mask(subject := _Subject(router, {}))
        except AssertionError as error:
            problem = _unmasked(subject, error) or error
            raise errors.UserError(
                f"The router {router.name!r} cannot take a mask: {problem}."
            ) from None


_ORDER_CHECKS = {
    "children order": _order("i", "depends on the order of the children"),
    "parents order": _order("j", "does not follow the order of the parents"),
}
_CHECKS = {
    "arguments": _arguments,
    "shapes": _shapes,
    "training mode": _training,
    "jit": _jit,
    "vmap": _vmap,
    "pmap": _pmap,
    **_ORDER_CHECKS,
    "no leak between images": _independence,
    "finite at zero votes": _finite(0),
    "finite at tiny votes": _finite(1e-20),
    "finite at huge votes": _finite(1e4),
    "gradient": _gradient,
    "parameters learn": _parameters,
    "bfloat16": _bfloat16,
    "mask": _mask,
}


@dataclasses.dataclass(frozen=True)
class Conformance:
    """`failures` says what went wrong, by property. It is empty for a sound router.

    Properties that fail by one exception in the router's code have the same text. `advice` says
    what a sound router must add before a layer can give it a mask.
    """

    passed: list[str]
    skipped: list[str]
    failures: dict[str, str]
    advice: dict[str, str] = dataclasses.field(default_factory=dict)


def _place(error: BaseException, router: RouterSpec) -> tuple[BaseException, str]:
    """The exception as the router raised it, and the innermost line of the router's own code."""
    error = error.__cause__ or error if isinstance(error, errors.UserError) else error
    if place := blame.where(error):
        return error, place
    target: Any = router.target
    function = inspect.unwrap(target.__call__ if router.is_module else target)
    file = getattr(getattr(function, "__code__", None), "co_filename", None)
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return error, f" at {file}, line {own[-1].lineno} (`{own[-1].line}`)" if own else ""


def check_routing(router: registry.RouterLike, **options: object) -> Conformance:
    """Checks a routing function, a module class, or anything that `model.routing` takes.

    A module's weights are tied to positions, so it skips the two order checks. In
    a test: `assert not check_routing(my_routing).failures`.
    """
    subject, result = _Subject(router, options), Conformance([], [], {})
    raised: dict[str, str] = {}  # By place. Its words may differ from check to check.
    for name, check in _CHECKS.items():
        if (name != "arguments" and not subject.can_be_called) or (
            subject.router.is_module and name in _ORDER_CHECKS
        ):
            result.skipped.append(name)
            continue
        try:
            with jax.default_matmul_precision("highest"):  # A GPU's default rounds to 1e-3.
                check(subject)
            result.passed.append(name)
        except Exception as error:
            if name == "mask" and (advice := _unmasked(subject, error)):
                result.skipped.append(name)
                result.advice[name] = advice
                continue
            cause, place = _place(error, subject.router)
            problem = str(cause if place else error).partition("\n")[0]
            if place:
                what = f"{type(cause).__name__}{place}"
                problem = raised.setdefault(what, f"{what}: {problem}")
            result.failures[name] = problem
    return result
