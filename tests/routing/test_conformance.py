import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import ROOT
from widecaps_jax import ops, routing
from widecaps_jax.routing import conformance, registry

EXAMPLE = ROOT / "experiments" / "my_router.py"
NEED_A_MODULE = [
    routing.em_routing,
    routing.self_routing,
    routing.attention_routing,
    routing.straight_through_routing,
]


@pytest.mark.parametrize(
    "router",
    [*registry.BUILT_IN, routing.inverted_dot_routing, f"{EXAMPLE}:route", f"{EXAMPLE}:Tempered"],
    ids=lambda r: str(getattr(r, "__name__", r))[-24:],
)
def test_sound_routers_pass(router):
    result = routing.check_routing(router)
    assert result.failures == {}
    assert len(result.passed) == 16 - len(result.skipped) >= 14


@pytest.mark.parametrize("function", NEED_A_MODULE)
def test_a_function_that_no_layer_can_call_fails_for_that_alone(function):
    assert list(routing.check_routing(function).failures) == ["arguments"]


def mean(votes, mask=None):
    pose = votes.astype(jnp.float32).sum(-3) / routing.count_children(votes, mask)
    return routing.Routed.from_logit(pose, ops.length(pose))


def through_a_callback(votes):
    return mean(jax.pure_callback(np.array, jax.ShapeDtypeStruct(votes.shape, votes.dtype), votes))


def with_a_collective(votes):
    return mean(votes * (1 + len(jax.sharding.get_abstract_mesh().axis_names)))


def overflowing(votes):
    return mean(jnp.exp(votes))


class Learning(routing.Router):
    """`change(votes, w, train)` is applied to the votes; w starts at zero."""

    change: object

    @nn.compact
    def __call__(self, votes, children, train):
        return mean(self.change(votes, self.param("w", nn.initializers.zeros, ()), train))


def with_a_frozen_logit(votes):
    routed = mean(votes)
    return routed._replace(logit=jax.lax.stop_gradient(routed.logit))


WRONG = {
    "arguments": lambda votes, temperature: mean(votes),
    "training mode": Learning(lambda v, w, train: (1 + w) * (jnp.log(v) if train else v)),
    "parameters learn": Learning(lambda v, w, _: v * (1 + jax.lax.stop_gradient(w))),
    "shapes": lambda v: mean(v.reshape(-1, *v.shape[-3:])),
    "jit": lambda v: mean(v if v.sum() > 0 else -v),
    "vmap": through_a_callback,
    "pmap": with_a_collective,
    "children order": lambda v: mean(v[..., :1, :, :]),
    "parents order": lambda v: mean(v * jnp.arange(v.shape[-2])[:, None]),
    "no leak between images": lambda v: mean(v - v.mean()),
    "finite at zero votes": lambda v: mean(v * jnp.linalg.norm(v, axis=-1, keepdims=True)),
    "finite at tiny votes": lambda v: mean(jnp.where(v == 0, 0, v / jnp.where(v == 0, 1, v**4))),
    "finite at huge votes": overflowing,
    "gradient": lambda v: mean(jax.lax.stop_gradient(v)),
    "mask": lambda v, mask=None: mean(v),
    "bfloat16": lambda v: mean((v + 500) - 500),
}


@pytest.mark.parametrize("name", conformance._CHECKS)
def test_each_check_catches_a_router_that_is_wrong_in_its_way(name, monkeypatch):
    monkeypatch.setattr(conformance, "_CHECKS", {name: conformance._CHECKS[name]})
    assert routing.check_routing(mean).passed == [name]
    assert name in routing.check_routing(WRONG[name]).failures


@pytest.mark.parametrize(
    "router, check, problem",
    [
        (Learning(lambda v, w, _: v * (1 + jnp.sqrt(w))), "training mode", "gradient of w is not"),
        (Learning(lambda v, w, _: v), "parameters learn", "the parameter w"),
        (with_a_frozen_logit, "gradient", "from the logit"),
        (lambda votes, child_activation: mean(votes), "arguments", "needs child_activation"),
    ],
)
def test_what_would_not_train_fails(router, check, problem, monkeypatch):
    monkeypatch.setattr(conformance, "_CHECKS", {check: conformance._CHECKS[check]})
    assert problem in routing.check_routing(router).failures[check]


def test_a_weight_behind_a_zero_still_learns():
    assert not routing.check_routing(Learning(lambda v, w, _: v * (1 + w * w))).failures


def test_the_command_names_failures_and_exits_with_1(cli):
    assert cli("check-routing", "uniform")[0] == 0
    status, out, _ = cli("check-routing", f"{__name__}:overflowing")
    assert status == 1 and "FAILED   finite at huge votes" in out


def test_a_routers_own_exception_is_shown_once_with_its_line(cli, tmp_path):
    (path := tmp_path / "mine.py").write_text("def route(votes):\n    return votes.reshape(7)\n")
    status, out, _ = cli("check-routing", f"{path}:route")
    assert status == 1 and out.count("cannot reshape") == 1
    assert f"TypeError at {path}, line 2 (`return votes.reshape(7)`)" in out
    for router in (lambda votes: votes.reshape(7), Learning(lambda v, w, _: v.reshape(7))):
        [problem] = set(routing.check_routing(router).failures.values())
        assert f"TypeError at {__file__}, line " in problem
