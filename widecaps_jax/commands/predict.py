"""`predict`: a CSV row for each answer; or with masks, a file for each input."""

import sys
from collections.abc import Mapping
from pathlib import Path

from widecaps_jax import errors, text
from widecaps_jax.commands import common
from widecaps_jax.model import load


def run(
    model: str,
    paths: list[str],
    top_k: int | None = None,
    out: str | None = None,
    routing: str | None = None,
    trust_code: bool = False,
    overrides: Mapping[str, str] | None = None,
) -> int:
    """Of a cross-validation's folder, the mean of the folds' models."""
    folds = sorted(str(path.parent) for path in Path(model).glob("fold-*/config.json"))
    models = [load(x, routing=routing, trust_code=trust_code) for x in folds or [model]]
    trained, report, status = models[0], models[0].report, 0
    if folds and len(folds) != trained.config.data.folds:
        raise errors.UserError(f"{model} lacks some of its folds. Run crossval again.")
    kept = "" if sys.stdout.isatty() else "\r\n\t"  # A file gets names as they are, in quotes.
    each = [(x.task, x.forward, x.intake) for x in models]
    rows = report.predict_files(each, common.examples_in(trained, paths, overrides), out, top_k)
    header = ["path", *report.predicted_header(trained.temperature is not None)]
    for i, row in enumerate(rows):
        if not i:
            print(text.csv_line(map(text.one_line, header)))
        if isinstance(row, errors.UserError):
            print(f"Error: {text.one_line(str(row))}", file=sys.stderr)
            status = row.exit_status
        else:
            print(text.csv_line(text.one_line(cell, kept) for cell in row))
    return status
