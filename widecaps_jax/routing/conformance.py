"""The properties that every router should have."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from widecaps_jax.routing import registry
from widecaps_jax.routing.base import Children, Routed
from widecaps_jax.routing.spec import route

_SIZES = {"b": 3, "i": 12, "j": 5, "d": 16}  # Batch, children, parents, dim.
_TYPES = 4
# The axes of the arguments that a routing function may require after the votes.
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
    """A router as a function of named arrays, with seeded values for them."""

    def __init__(self, spec: Any, options: Mapping[str, Any]) -> None:
        target = registry.find(spec)
        required = [
            k for k, p in inspect.signature(target).parameters.items() if p.default is p.empty
        ]
        extra = {name: _ARGUMENTS[name] for name in required[1:] if name in _ARGUMENTS}
        self.router = registry.resolve(spec, {**options, **dict.fromkeys(extra)})
        self.axes = {"votes": "bijd", "child_pose": "bid", "child_activation": "bi", **extra}
        self._extra, self._options = list(extra), options
        rng = np.random.default_rng(0)
        self.inputs: Arrays = {}
        for name, axes in self.axes.items():
            values = jnp.array(rng.normal(size=[_SIZES[axis] for axis in axes]), jnp.float32)
            self.inputs[name] = (
                jax.nn.sigmoid(values) if name in ("attention", "child_activation") else values
            )
        self._module = self.router.build()
        self._variables: Any = None
        if not getattr(self._module, "vote_per_parent", True):
            self.inputs["votes"] = self.inputs["votes"][:, :, :1]

    def __call__(self, inputs: Arrays) -> Routed:
        layout = (_TYPES, _SIZES["i"] // _TYPES, _SIZES["j"])
        children = Children(inputs["child_pose"], inputs["child_activation"], *layout)
        if not self.router.is_module:
            arguments = {**self._options, **{name: inputs[name] for name in self._extra}}
            return route(
                self.router,
                lambda votes, *_: self.router.target(votes, **arguments),
                inputs["votes"],
                children,
                False,
            )
        if self._variables is None:
            with jax.ensure_compile_time_eval():  # Real arrays, even if this call is being traced.
                first = Children(
                    self.inputs["child_pose"], self.inputs["child_activation"], *layout
                )
                self._variables = self._module.init(
                    jax.random.key(0), self.inputs["votes"], first, False
                )
        return route(
            self.router, self._module.bind(self._variables), inputs["votes"], children, False
        )

    def changed(self, axis: str, change: Callable[[Any, int], Any]) -> Arrays:
        """The inputs, with `change(array, position of the axis)` applied to those that have it."""
        return {
            k: change(x, self.axes[k].index(axis)) if axis in self.axes[k] else x
            for k, x in self.inputs.items()
        }

    def mapped_axes(self) -> dict[str, int | None]:
        return {name: 0 if "b" in axes else None for name, axes in self.axes.items()}

    def gradient(self, votes: jax.Array) -> jax.Array:
        def total(votes: jax.Array) -> Any:
            routed = self({**self.inputs, "votes": votes})
            return sum(
                jnp.sum(x * jnp.cos(jnp.arange(x.size)).reshape(x.shape)) for x in routed[:3]
            )

        return jax.grad(total)(votes)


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


def _shapes(subject: _Subject) -> None:
    for change in (lambda x, _: x, lambda x, _: x[0], lambda x, _: jnp.stack([x, x])):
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
        for order in (
            np.roll(np.arange(count), 1),
            np.array([1, 0, *range(2, count)]),
        ):  # These generate all.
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


def _finite(scale: float) -> Callable[[_Subject], None]:
    def check(subject: _Subject) -> None:
        votes = subject.inputs["votes"] * scale
        for field, x in subject({**subject.inputs, "votes": votes})._asdict().items():
            _require(x is None or jnp.isfinite(x).all(), f"the {field} is not finite")
        _require(jnp.isfinite(subject.gradient(votes)).all(), "the gradient is not finite")

    return check


def _gradient(subject: _Subject) -> None:
    _require(
        jnp.any(subject.gradient(subject.inputs["votes"]) != 0), "no gradient reaches the votes"
    )


def _bfloat16(subject: _Subject) -> None:
    low = subject.inputs["votes"].astype(jnp.bfloat16)
    found, expected = (
        subject({**subject.inputs, "votes": v}) for v in (low, low.astype(jnp.float32))
    )
    _same(found, expected, "is far from its value in float32", tolerance=0.1)


_ORDER_CHECKS = {
    "children order": _order("i", "depends on the order of the children"),
    "parents order": _order("j", "does not follow the order of the parents"),
}
_CHECKS = {
    "shapes": _shapes,
    "jit": _jit,
    "vmap": _vmap,
    "pmap": _pmap,
    **_ORDER_CHECKS,
    "no leak between images": _independence,
    "finite at zero votes": _finite(0),
    "finite at tiny votes": _finite(1e-20),
    "finite at huge votes": _finite(1e4),
    "gradient": _gradient,
    "bfloat16": _bfloat16,
}


@dataclasses.dataclass(frozen=True)
class Conformance:
    """`failures` says what went wrong, by property. It is empty for a sound router."""

    passed: list[str]
    skipped: list[str]
    failures: dict[str, str]


def check_routing(router: Any, **options: Any) -> Conformance:
    """Checks a routing function, a module class, or anything that `model.routing` takes.

    A module's weights are tied to positions, so it skips the two order checks. It is checked in
    evaluation mode. In a test: `assert not check_routing(my_routing).failures`.
    """
    subject, result = _Subject(router, options), Conformance([], [], {})
    for name, check in _CHECKS.items():
        if subject.router.is_module and name in _ORDER_CHECKS:
            result.skipped.append(name)
            continue
        try:
            with jax.default_matmul_precision("highest"):  # A GPU's default rounds to 1e-3.
                check(subject)
            result.passed.append(name)
        except Exception as error:
            result.failures[name] = str(error).partition("\n")[0]
    return result
