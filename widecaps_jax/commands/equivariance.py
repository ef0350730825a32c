"""`equivariance`: measures a run beside its untrained self, and beside a baseline if given."""

from collections.abc import Mapping

from widecaps_jax.analysis import equivariance, equivariance_plots, report
from widecaps_jax.analysis.examples import examples_for
from widecaps_jax.commands import common
from widecaps_jax.log import log
from widecaps_jax.model import load
from widecaps_jax.runs.run_folder import RunFolder


def run(
    workdir: str,
    data: str | None = None,
    baseline: str | None = None,
    examples: int = equivariance.EXAMPLES,
    routing: str | None = None,
    overrides: Mapping[str, str] | None = None,
    trust_code: bool = False,
) -> None:
    folder, model = RunFolder(workdir), load(workdir, routing=routing, trust_code=trust_code)
    subjects = {"trained": model, "untrained": model} | (
        {"baseline": load(baseline, trust_code=trust_code)} if baseline else {}
    )
    measured = {}
    for name, subject in subjects.items():
        split = examples_for(subject, data, common.parsed(overrides)).limited(examples, seed=0)
        log.info("Measuring the %s network on %d images.", name, len(split))
        measured[name] = equivariance.measure(subject, split, untrained=name == "untrained")
    if not baseline:
        log.info(
            "For a control, train with --config.model.routing=none and pass that run as --baseline."
        )
    equivariance_plots.store(folder.path, measured)
    report.write_report(folder, routing)
    common.print_table(equivariance_plots.summary_rows(measured))
