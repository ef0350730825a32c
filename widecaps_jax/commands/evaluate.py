"""`eval`: the metrics with their intervals, and those of each class or number."""

import sys
from collections.abc import Mapping
from json import dumps
from pathlib import Path

from widecaps_jax import errors, files, text
from widecaps_jax.analysis import examples
from widecaps_jax.commands import common
from widecaps_jax.log import caveats
from widecaps_jax.model import Model, load
from widecaps_jax.tasks.answers import Scores
from widecaps_jax.tasks.base import Detail


def _print(model: Model, scores: Scores) -> None:
    report = model.report
    print(*report.headline(scores, model.info.noun), "", sep="\n")
    header, _, *rows = report.overall_table(scores)
    common.print_table([header, *rows])
    print("", *map(text.one_line, report.method(scores)), sep="\n")
    for table in report.tables(scores, intervals=False).values():
        print()
        common.print_table(table)


def run(
    model: str,
    data: str | None = None,
    json: bool = False,
    routing: str | None = None,
    trust_code: bool = False,
    overrides: Mapping[str, str] | None = None,
    out: str | None = None,
) -> None:
    if out and Path(out).suffix.lower() != ".csv":
        raise errors.UserError(f"eval writes a table, so --out must end in .csv, unlike {out}.")
    with caveats() as warnings:
        trained = load(model, routing=routing, trust_code=trust_code)
        chosen = examples.screened_for(trained, data, common.parsed(overrides))
        answers = trained.answers(chosen.examples, Detail.all_outputs if out else Detail.usual)
    extra = {"warning": [trained.unfinished] * len(answers)} if trained.unfinished else {}
    if out and (content := trained.report.predictions_csv(answers, **extra)):
        files.write_output(Path(out), content)
    scores = examples.scores_of(trained, answers, chosen, warnings)
    if json:
        print(dumps(scores))
    else:
        _print(trained, scores)
        for warning in () if sys.stdout.isatty() else warnings:  # A terminal has shown them.
            print(f"\nWarning: {text.one_line(warning)}")
