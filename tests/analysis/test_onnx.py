"""What a user's own network may call, through ONNX."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

import widecaps_jax
from tests import helpers
from widecaps_jax.experiment.resolve import prepare

OPERATIONS = {
    "transposed": lambda x: nn.ConvTranspose(2, (3, 3), (2, 2))(x),
    "transposed, valid": lambda x: nn.ConvTranspose(2, (4, 2), (3, 2), padding="VALID")(x),
    "interior padding": lambda x: jax.lax.pad(
        x, 0.5, [(0, 0, 0), (1, -1, 2), (0, 2, 1), (0, 0, 0)]
    ),
    "max pool": lambda x: nn.max_pool(x, (3, 3), (2, 2), "SAME"),
    "min pool": lambda x: nn.pooling.min_pool(x, (2, 2), (2, 2)),
    "average pool": lambda x: nn.avg_pool(x, (3, 2), (2, 1), "SAME"),
    "split": lambda x: jnp.split(x, [3], 1)[1],
    "logsumexp": lambda x: jax.nn.logsumexp(x, 1),
    "argmax": lambda x: x.argmax(1) / 8 + x.argmin(2) / 8,
    "top k": lambda x: jax.lax.top_k(x[..., 0], 3)[0],
    "exact gelu": lambda x: nn.gelu(x, approximate=False),
}


class Calling(nn.Module):
    operation: object

    @nn.compact
    def __call__(self, x):
        y = self.operation(x)
        return nn.Dense(3)(y.reshape(y.shape[0], -1)) / 10


def model_of(operation, data_path):
    found = prepare(helpers.micro(data_path), network=(network := Calling(operation)))
    weights = helpers.shaken(found.variable_shapes)
    return widecaps_jax.Model(found.config, found.info, weights, network=network)


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_gives_the_same_in_onnx(name, data_path, tmp_path):
    import onnxruntime

    model, images = model_of(OPERATIONS[name], data_path), helpers.stripes(5, 2)[0]
    model.export(path := tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(path)
    [found] = session.run(None, {session.get_inputs()[0].name: images})
    helpers.assert_close(found, model.predict(images))


def test_any_other_is_refused_by_name(data_path, tmp_path):
    with pytest.raises(widecaps_jax.UserError, match="fft"):
        model_of(lambda x: jnp.fft.fft(x).real, data_path).export(tmp_path / "a.onnx")
    assert not (tmp_path / "a.onnx").exists()
