import jax.numpy as jnp
import pytest
from jax import lax

from tests import helpers
from widecaps_jax import ops, routing
from widecaps_jax.analysis import cost
from widecaps_jax.experiment.resolve import prepare
from widecaps_jax.models.variables import shapes
from widecaps_jax.routing import registry


def unrolled(start, stop, body, x):
    for i in range(start, stop):
        x = body(i, x)
    return x


def looping(loop, rounds):
    def route(votes):
        def one_round(_, v):
            return loop(0, 2, lambda _, v: v @ jnp.ones((16, 16)), v)

        pose = loop(0, rounds, one_round, votes).mean(-3)
        return routing.Routed.from_logit(pose, ops.length(pose))

    return route


def test_every_round_of_nested_loops_is_counted(config):
    network = prepare(config).network

    def flops(*how):
        changed = network.clone(inner=network.inner.clone(router=looping(*how)))
        return cost.forward_flops(changed, shapes(changed, (8, 8, 1))[1], (8, 8, 1))

    none, one = flops(unrolled, 0), flops(unrolled, 1)
    assert flops(lax.fori_loop, 300) == pytest.approx(none + 300 * (one - none), rel=0.01)


def test_summary_gives_no_count_for_a_while_loop(cli, data_path, monkeypatch):
    def until_small(_, __, body, x):
        return lax.while_loop(lambda v: v.max() > 1, lambda v: body(0, v), x)

    monkeypatch.setattr(cost, "training_step", lambda _: (0, 0))
    monkeypatch.setitem(registry.BUILT_IN, "fm", looping(until_small, None))
    status, out, _ = cli("summary", f"--config={helpers.MICRO}", f"--config.data.path={data_path}")
    assert status == 0 and "FLOPs: unknown" in out
