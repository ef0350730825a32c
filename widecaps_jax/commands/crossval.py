"""`crossval`: trains each fold, and prints the table."""

from collections.abc import Mapping
from json import dumps
from pathlib import Path

from widecaps_jax import errors
from widecaps_jax.commands import common, train
from widecaps_jax.log import log


def run(
    config: str,
    overrides: Mapping[str, str] | None = None,
    workdir: str | None = None,
    folds: int | None = None,
    json: bool = False,
) -> None:
    overrides = {**(overrides or {}), **({"data.folds": str(folds)} if folds else {})}
    if "data.fold" in overrides:
        raise errors.UserError("crossval runs every fold. To train one, leave out the command.")
    chosen = common.config_from(config, overrides)  # Mistakes here need not wait for JAX.
    from widecaps_jax.studies import crossval, crossval_report

    named = overrides | {"data.folds": str(chosen.data.folds or crossval.DEFAULT_FOLDS)}
    default = f"{train.default_workdir(config, named, bool(chosen.data.name))}-crossval"
    folder = Path(workdir or default).expanduser()
    crossval.train(chosen, folder)
    result, table = crossval_report.write(folder)
    print(dumps(result, indent=2) if json else table.rstrip())
    log.info("The report is %s.", folder / "report.html")
