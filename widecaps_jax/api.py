"""Training as Python callers see it."""

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from widecaps_jax import files, plugins
from widecaps_jax.data import Dataset, Split
from widecaps_jax.experiment import run
from widecaps_jax.log import log
from widecaps_jax.runs.run_folder import Result, RunFolder


def train_and_evaluate(
    config: ConfigDict,
    workdir: files.PathLike,
    *,
    dataset: Dataset | None = None,
    network: nn.Module | None = None,
) -> Result:
    """Trains in `workdir`, or resumes there, and returns what `result.json` holds.

    If `train.stop_after_steps` ends the call early, `finished` is False and nothing is tested.

    Args:
        config: From `load_config` or `default_config`.
        workdir: The run folder.
        dataset: Takes the place of `data.path` and `data.name`. The config's limits, validation
            share and canvas still apply.
        network: Takes the place of everything under `model`. It is called with normalised images,
            and with `train` and `labels` if it names them. It gives logits `[batch, classes]`,
            `Routed` class capsules, or a `layers.Output`.

    Raises:
        UserError: The config, the data, the folder or a part of the user's own cannot be used.
        DivergedError: The loss or a gradient was not finite.
        Interrupted: Ctrl-C or SIGTERM arrived. A checkpoint was saved first.
    """
    with plugins.blamed():
        result, held = run.train_and_hold(config, workdir, dataset, network)
    add_report(result, workdir, held, network)
    return result


def add_report(
    result: Result, workdir: files.PathLike, held: Split | None, network: nn.Module | None = None
) -> None:
    """Writes a finished run's report, if it has none. A failure is only a warning."""
    folder = RunFolder(workdir)
    if not result.get("finished") or jax.process_index() or folder.report_path.exists():
        return
    try:
        from widecaps_jax.analysis import report  # Matplotlib is slow to import.

        report.write_report(folder, network=network, examples=held)
    except Exception as error:
        log.warning(
            "The run is whole, but its report failed%s: %s: %s. `widecaps report` tries again.",
            *(plugins.where(error), type(error).__name__, error),
        )
