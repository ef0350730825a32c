"""Tests run on four CPU devices, with a cache of their own, and may connect only to loopback."""

import gc
import importlib.metadata
import inspect
import json
import os
import shutil
import socket
import tempfile

import pytest
from hypothesis import settings

_OWNS_CACHE = "PYTEST_XDIST_WORKER" not in os.environ
if _OWNS_CACHE:
    os.environ["WIDECAPS_CACHE"] = tempfile.mkdtemp(prefix="widecaps-tests-")
else:
    os.environ.pop("GLIBC_TUNABLES", None)  # The programs that tests start get a user's heap.
os.environ["JAX_COMPILATION_CACHE_DIR"] = os.path.join(os.environ["WIDECAPS_CACHE"], "compiled")
os.environ["XDG_STATE_HOME"] = os.path.join(os.environ["WIDECAPS_CACHE"], "state")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# These programs are tiny: compiling them is what takes the time.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
    os.environ["XLA_FLAGS"] += " --xla_cpu_parallel_codegen_split_count=1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
gc.set_threshold(50_000)  # Tracing makes many small objects.

settings.register_profile("quick", max_examples=20, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_unconfigure():
    gc.freeze()  # Pytest is about to look for garbage, five times over.
    if _OWNS_CACHE:
        shutil.rmtree(os.environ["WIDECAPS_CACHE"], ignore_errors=True)


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"A test tried to reach {host}.")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(autouse=True)
def _reports_only_if_read(request, monkeypatch):
    """Drawing one takes longer than a tiny run. Shared runs and subprocesses still have theirs."""
    if not request.node.get_closest_marker("reports"):
        monkeypatch.setattr("widecaps_jax.api.add_report", lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def _shared_programs():
    """Tests share their compiled functions, as the runs of a study do."""
    from widecaps_jax import compiled

    with pytest.MonkeyPatch.context() as patch, compiled.sharing():
        patch.setattr(compiled, "_MOST", 10**6)
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_library_edits(tmp_path_factory):
    """So that while the library is being changed, only the test of its hashes fails for that."""
    from widecaps_jax.runs import library_edits

    path = tmp_path_factory.mktemp("library") / "library.json"
    path.write_text(json.dumps(library_edits._sources().hashes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library_edits, "_PUBLISHED", path)
        yield


@pytest.fixture(autouse=True)
def _unshared_if_code_may_differ(request):
    """A patch would not reach a program that was traced before it."""
    from widecaps_jax import compiled

    patches = "monkeypatch" in inspect.signature(request.function).parameters
    is_apart = patches or request.node.get_closest_marker("unshared")
    compiled._lasting.clear()
    token = compiled._kept.set(None if is_apart else compiled._kept.get())
    yield
    compiled._kept.reset(token)


@pytest.fixture(scope="session")
def data_path(tmp_path_factory):
    from tests import helpers

    return helpers.write_stripes(tmp_path_factory.mktemp("data") / "stripes.npz")


@pytest.fixture
def config(data_path):
    from tests import helpers

    return helpers.micro(data_path)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, data_path):
    """A finished run. Tests must not change it."""
    import widecaps_jax
    from tests import helpers

    workdir = tmp_path_factory.mktemp("runs") / "trained"
    widecaps_jax.train_and_evaluate(helpers.micro(data_path), workdir)
    return workdir


@pytest.fixture
def run_copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its status, output and errors."""
    from widecaps_jax import main

    def run(*arguments):
        capsys.readouterr()
        return main.main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run
