import json

import numpy as np
import pytest
from scipy.special import softmax

from tests.helpers import ROOT, assert_close, normal
from widecaps_jax import routing
from widecaps_jax.routing import registry

# Computed with the authors' code for dynamic, em, self and inverted_dot, and pair by pair for fm.
KNOWN = json.loads((ROOT / "tests/fixtures/routing_values.json").read_text())
VOTES, ACTIVATION = np.float32(KNOWN["votes"]), np.float32(KNOWN["child_activation"])
CALLS = {
    "fm": lambda k: routing.fm_routing(VOTES),
    "dynamic": lambda k: routing.dynamic_routing(VOTES, k["iterations"]),
    "inverted_dot": lambda k: routing.inverted_dot_routing(VOTES, k["iterations"]),
    "self": lambda k: routing.self_routing(VOTES, ACTIVATION, np.float32(k["route_logits"])),
    "em": lambda k: routing.em_routing(
        VOTES, ACTIVATION, np.float32(k["beta_a"]), np.float32(k["beta_u"]), k["iterations"]
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_known_values(name):
    routed = CALLS[name](KNOWN[name])
    for field in {"pose"} | (KNOWN[name].keys() & routed._fields):
        np.testing.assert_allclose(getattr(routed, field), KNOWN[name][field], atol=1e-4)


def test_uniform_is_the_squashed_mean_over_parents():
    total = VOTES.sum(0) / 3
    length = np.linalg.norm(total, axis=-1, keepdims=True)
    routed = routing.uniform_routing(VOTES)
    assert_close(routed.pose, total * length / (1 + length**2))
    assert_close(routed.logit, np.log(routed.activation))


@pytest.mark.parametrize(
    "spec", ["dynamic", "uniform", "widecaps_jax.routing:dynamic_routing", routing.uniform_routing]
)
def test_a_function_brings_its_loss_however_it_is_named(spec):
    assert registry.resolve(spec).loss == "margin"


def test_a_users_function_does_not_inherit_the_loss_of_its_namesake():
    def dynamic(votes):
        return routing.fm_routing(votes)

    assert registry.resolve(dynamic).loss == "cross_entropy"


def test_attention_follows_its_equations():
    bias = 0.1 * normal(12, 3)
    coupling = softmax(np.einsum("ijd,kjd->ij", VOTES, VOTES) / 2, axis=1)
    total = np.einsum("ij,ijd->jd", coupling + bias, VOTES)
    length = np.linalg.norm(total, axis=-1, keepdims=True)
    assert_close(
        routing.attention_routing(VOTES, bias).pose, (1 - np.exp(-length)) * total / length
    )
