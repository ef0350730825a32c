"""Training as Python callers see it."""

from typing import Any

from ml_collections import ConfigDict

from widecaps_jax import files
from widecaps_jax.training import run


def train_and_evaluate(config: ConfigDict, workdir: files.PathLike) -> dict[str, Any]:
    """Trains in `workdir`, or resumes there, and returns what `result.json` holds.

    If `train.stop_after_steps` ends the call early, `finished` is False and nothing is tested.

    Raises:
        UserError: The config, the data or the folder cannot be used.
        DivergedError: The loss or a gradient was not finite.
        Interrupted: Ctrl-C or SIGTERM arrived. A checkpoint was saved first.
    """
    return run.train(config, workdir, at_end=lambda *a: None)
