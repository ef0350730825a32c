"""The figures of docs/contributing.md: where our own code stands in for a library's, and why."""

import collections
import importlib.metadata
import logging
import os
import subprocess
import sys
import warnings
from collections.abc import Callable

import jax
import numpy as np
from absl import flags
from ml_collections import ConfigDict, config_flags

from widecaps_jax import hardware, main
from widecaps_jax.commands import common
from widecaps_jax.config import build, load_config, loading, updated
from widecaps_jax.models.variables import initial_variables, shapes
from widecaps_jax.ops import use_kernels
from widecaps_jax.routing import registry
from widecaps_jax.studies.typeset import markdown
from widecaps_jax.training import muon

_IMAGE = (28, 28, 1)
_TIMED_IMPORT = """
import jax, optax, orbax.checkpoint, sys, time
start = time.process_time()
import tensorboardX
print(f"{time.process_time() - start:.1f} s of CPU; PyTorch imported: {'torch' in sys.modules}")
"""


def _classifier(routing: str) -> Callable[[jax.Array], jax.Array]:
    """The quickstart's network with that router, from uint8 images to probabilities."""
    network = build.build_network(
        updated(load_config("quickstart"), {"model.routing": routing}), 10
    )
    variables = initial_variables(network, _IMAGE, 0)

    def probabilities(images: jax.Array) -> jax.Array:
        with use_kernels("xla"):
            output = network.apply(variables, images.astype(np.float32) / 255, train=False)
        return jax.nn.softmax(output.classes.logit)

    return probabilities


def _onnx() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import jax2onnx
    import onnxruntime

    from widecaps_jax.export import onnx_graph

    logging.disable()  # It logs a traceback for each of its plugins that fails to load.
    warnings.simplefilter("ignore")
    batch = jax.ShapeDtypeStruct(("batch", *_IMAGE), np.uint8)
    writers = {
        "Ours": lambda f: onnx_graph.convert(f, _IMAGE),
        "jax2onnx": lambda f: jax2onnx.to_onnx(f, [batch], input_names=["images"]),
    }
    images = np.random.default_rng(0).integers(0, 256, (5, *_IMAGE), np.uint8)
    functions = {name: _classifier(name) for name in registry.BUILT_IN}
    expected = {name: jax.jit(function)(images) for name, function in functions.items()}
    rows = {name: [name] for name in functions}
    for write in writers.values():  # Ours first, since the other patches JAX.
        for name, function in functions.items():
            try:
                session = onnxruntime.InferenceSession(write(function).SerializeToString())
                [found] = session.run(None, {"images": images})
                rows[name].append(f"within {np.abs(found - expected[name]).max():.0e}")
            except Exception as error:
                rows[name].append(f"fails: {type(error).__name__}: {str(error)[:120]}")
    print(f"jax2onnx {importlib.metadata.version('jax2onnx')}\n")
    print(markdown([["Router", *writers], *rows.values()]))


def _by_config_flags(arguments: list[str]) -> ConfigDict:
    """At its most lenient: the config is unlocked, and takes new keys."""
    values, argv = flags.FlagValues(), ["widecaps", *arguments]
    config_flags.DEFINE_config_file(
        "config", flag_values=values, sys_argv=argv, lock_config=False, accept_new_attributes=True
    )
    values(argv)
    return values.config


def _by_ours(arguments: list[str]) -> ConfigDict:
    _, given = main._parse(arguments)
    return common.config_from(given["config"], given.get("overrides"))


def _flags() -> None:
    file, rows = f"--config={loading.packaged()['cifar10']}", []
    for key, arguments in (
        ("model.depths", [file, "--config.model.depths=2,2,2"]),
        ("model.routing_options.raw_pose", [file, "--config.model.routing_options.raw_pose=True"]),
        ("data.name", ["--config=cifar10"]),
        ("seed", ["--config.seed=1", file]),
        ("train.stop_after_steps", [file, "--config.train.stop_after_steps=None"]),
        ("data.name", [file, "--config.data.name=None"]),
    ):
        rows.append([" ".join(arguments).replace(file, "--config=FILE")])
        for parse in (_by_ours, _by_config_flags):
            try:
                rows[-1].append(repr(parse(arguments)[key]))
            except Exception as error:
                rows[-1].append(f"fails: {type(error).__name__}")
    print(f"ml-collections {importlib.metadata.version('ml-collections')}\n")
    print(markdown([["Flags", "Ours", "config_flags"], *rows]))


def _muon() -> None:
    _, variables = shapes(build.build_network(load_config("cifar10"), 10), (32, 32, 3))
    counts = collections.Counter(x.shape for x in jax.tree.leaves(variables) if x.ndim == 4)
    stacks = [jax.ShapeDtypeStruct((n, *shape), np.float32) for shape, n in counts.items()]
    ways = {
        "padded together": muon.orthogonalized,
        "stacked by shape": lambda xs: [muon.orthogonalized(x) for x in xs],
    }
    for name, way in ways.items():
        iterations = str(jax.make_jaxpr(way)(stacks)).count("dot_general") // 3
        print(f"cifar10's {counts.total()} kernels, {name}: {iterations} Newton-Schulz loops.")


def _tensorboard() -> None:
    output = subprocess.check_output([sys.executable, "-c", _TIMED_IMPORT], text=True)
    print(f"Importing tensorboardX: {output}", end="")


def run(names: list[str]) -> None:
    print(f"{hardware.describe()}; jax {jax.__version__}.")
    parts = {"flags": _flags, "muon": _muon, "tensorboard": _tensorboard, "onnx": _onnx}
    for name, measure in parts.items():
        if name in names:
            measure()
