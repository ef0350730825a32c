"""The pretrained backbones against timm and transformers. Downloads them: `make test-originals`."""

import os

import jax
import numpy as np
import pytest
import timm
import torch
import transformers
from flax import traverse_util

from widecaps_jax.data import load_dataset, named
from widecaps_jax.models import hub


@pytest.fixture(autouse=True)
def _loopback_only():
    """Takes the place of the suite's guard, since these tests download."""
    assert not os.environ.get("HF_HUB_OFFLINE")


def theirs(name, images):
    x = torch.from_numpy(images).permute(0, 3, 1, 2)
    with torch.no_grad():
        if name.startswith("timm/"):
            network = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
            return network.forward_features(x).permute(0, 2, 3, 1).numpy()
        network = transformers.AutoModel.from_pretrained(name).eval()
        tokens = network(x).last_hidden_state.numpy()
    patches = tokens[:, 1:].reshape(len(x), x.shape[2] // 14, x.shape[3] // 14, -1)
    return np.concatenate([patches, np.broadcast_to(tokens[:, :1, None], patches.shape)], -1)


def ours(name, images):
    layout = hub.describe(f"hf:{name}")
    backbone = hub.Pretrained(str(layout), max(images.shape[1:3]))
    shapes = jax.eval_shape(backbone.init, jax.random.key(0), images)
    shapes = {key: x.shape for key, x in traverse_util.flatten_dict(shapes, sep=".").items()}
    variables = traverse_util.unflatten_dict(hub.weights(f"hf:{name}", layout, shapes), sep=".")
    return jax.jit(backbone.apply)(variables, images)


@pytest.mark.parametrize("size", [(224, 224), (154, 98)], ids=str)
@pytest.mark.parametrize(
    "name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "facebook/dinov2-small"]
)
def test_features_are_the_originals(name, size):
    sample = load_dataset(named.fetch("fashion_mnist_sample", False))
    pixels = sample.test.images[:6].reshape(2, 3, 28, 28).transpose(0, 2, 3, 1) / 255
    images = np.array(jax.image.resize((pixels - 0.45) / 0.225, (2, *size, 3), "linear"))
    expected = theirs(name, images)
    assert expected.std() > 0.1
    np.testing.assert_allclose(ours(name, images), expected, rtol=1e-4, atol=1e-4)
