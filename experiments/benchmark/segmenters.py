"""The gradient of SegCaps' and of 3D-UCaps' cross-entropy, against PyTorch twins in float32."""

from typing import Any

import jax
import numpy as np
import optax
import torch

from experiments.benchmark import timing, torch_segmenters
from widecaps_jax import models
from widecaps_jax.models.variables import initial_variables
from widecaps_jax.studies.typeset import markdown

CASES = {
    "segcaps": (models.SegCaps(2), torch_segmenters.segcaps, (128, 128, 1)),
    "ucaps": (models.UCaps(3), torch_segmenters.ucaps, (32, 32, 32, 1)),
}


def _line(name: str, rounds: int) -> list[str]:
    (network, twin, shape), rng = CASES[name], np.random.default_rng(0)
    x, y = rng.standard_normal((1, *shape), np.float32), rng.integers(2, size=(1, *shape[:-1]))
    params = initial_variables(network, shape, 0)["params"]
    del params["decoder"]
    decoder = jax.eval_shape(network.init, jax.random.key(0), x)["params"]["decoder"]
    unused = {"decoder": jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), decoder)}

    def loss(params: Any) -> tuple[jax.Array, jax.Array]:
        output: Any = network.apply({"params": params | unused}, x, True)
        logit = output.classes.logit
        return optax.softmax_cross_entropy_with_integer_labels(logit, y).mean(), logit

    theirs = jax.tree.map(
        lambda w: torch.tensor(w, device=timing.DEVICE, requires_grad=True), params
    )
    images, labels = (torch.tensor(a, device=timing.DEVICE) for a in (np.moveaxis(x, -1, 1), y))

    def torch_step() -> tuple[Any, torch.Tensor]:
        logit = twin(theirs, images)
        value = torch.nn.functional.cross_entropy(logit, labels)
        return torch.autograd.grad(value, jax.tree.leaves(theirs)), logit.movedim(1, -1)

    step, params = jax.jit(jax.grad(loss, has_aux=True)), jax.device_put(params)
    expected = jax.tree.map(lambda t: t.detach().cpu().numpy(), torch_step())
    pairs = zip(step(params), expected, ("gradients", "logits"), strict=True)
    gaps = [f"{timing.require_same(*pair):.0e}" for pair in pairs]
    seconds = timing.race({"ours": lambda: step(params), "torch": torch_step}, rounds)
    times = [timing.spread(seconds[side]) for side in ("ours", "torch")]
    return [name, "×".join(map(str, shape[:-1])), *times, timing.speed_up(seconds), *gaps]


def run(names: list[str], rounds: int) -> None:
    header = ["Network", "Input", "Ours, ms", "PyTorch, ms", "Ours is faster by"]
    header += ["Gradients differ by", "Logits differ by"]
    print(f"{timing.setting()}\n\n{markdown([header])}", end="")
    for name in names or CASES:
        print(markdown([header, _line(name, rounds)]).splitlines()[-1], flush=True)
