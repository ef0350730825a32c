"""Every block, router and loss gives the outputs and gradients that format 1's release gave.

`python -m tests.models.test_pinned` adds the values of any new case to the fixture.
"""

import json

import jax
import numpy as np
import pytest

from tests.helpers import ROOT, micro, normal, shaken
from widecaps_jax.config import build
from widecaps_jax.config.recipes import build_recipe
from widecaps_jax.models.variables import shapes

FIXTURE = ROOT / "tests/fixtures/pinned_values.json"
_STAGES = {"model.depths": (2, 1), "model.widths": (8, 16), "model.strides": (1, 2)}
_HIDDEN = {"model.hidden_types": (3,), "model.hidden_kernels": (3,)}
_STAR = {**_HIDDEN, "model.routing": "star"}
_SEPARATE = {**_STAR, "model.routing_options.separate_weights": True}
CASES = {
    **{b: {**_STAGES, "model.block": b} for b in ("bottleneck", "basic", "preactivation")},
    **{
        router: {**_HIDDEN, "model.routing": router}
        for router in ("fm_original", "dynamic", "uniform", "em", "self", "inverted_dot")
    },
    "attention": {"model.routing": "attention", "model.votes": "vector"},
    "none": {"model.routing": "none", "model.se_units": 0, "model.stem_norm": True},
    "raw pose": {**_HIDDEN, "model.hidden_raw_pose": True, "model.primary_norm": "capsule"},
    "decoder": {
        "model.decoder_widths": (8,),
        "model.share_votes": True,
        "loss.name": "margin",
        "model.attention_gates": "activation",
    },
    "star": _STAR,
    "star, no router": {**_STAR, "model.routing_options.router": False},
    "star, separate weights": _SEPARATE,
    "star, no attention": {**_SEPARATE, "model.routing_options.attention": False},
}


def measure(changes):
    """Logits in training and evaluation, the loss, and two numbers for each gradient."""
    config = micro("unread", {**changes, "loss.label_smoothing": 0.1, "train.epochs": 2})
    network, images, labels = (
        build.build_network(config, 4, layers_revision=1),
        normal(6, 8, 8, 2),
        np.arange(6) % 4,
    )
    config.loss.name = build.loss_of(config, build.router_of(config))
    recipe = build_recipe(config, steps_per_epoch=1)
    variables = shaken(shapes(network, (8, 8, 2))[1])

    def loss(params):
        rngs = {"routing": jax.random.key(0)}
        output, _ = network.apply(
            {**variables, "params": params}, images, True, labels, rngs=rngs, mutable=True
        )
        each = recipe.loss(output.classes, np.eye(4)[labels], 1)
        rebuilt = 0 if output.reconstruction is None else output.reconstruction.mean()
        return each.sum() + rebuilt, output.classes.logit

    @jax.jit
    def run(params):
        evaluated = network.apply({**variables, "params": params}, images).classes.logit
        return jax.value_and_grad(loss, has_aux=True)(params), evaluated

    ((value, trained), gradients), evaluated = jax.device_get(run(variables["params"]))
    leaves = jax.tree.leaves(gradients)
    return {
        "loss": [value],
        "training": trained[0],
        "evaluation": evaluated[0],
        "gradient norms": [np.linalg.norm(x) for x in leaves],
        "gradient projections": [np.vdot(x, normal(*x.shape)) for x in leaves],
    }


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_the_released_ones(case):
    expected = json.loads(FIXTURE.read_text())[case]
    for key, found in measure(CASES[case]).items():
        floor = 2e-4 * np.abs(expected[key]).max()
        np.testing.assert_allclose(found, expected[key], rtol=2e-3, atol=floor, err_msg=key)


if __name__ == "__main__":
    pinned = json.loads(FIXTURE.read_text()) if FIXTURE.exists() else {}
    for case in sorted(CASES.keys() - pinned.keys()):
        pinned[case] = {k: [float(f"{x:.6g}") for x in v] for k, v in measure(CASES[case]).items()}
    lines = (f"{json.dumps(case)}: {json.dumps(values)}" for case, values in pinned.items())
    FIXTURE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
