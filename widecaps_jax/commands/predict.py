"""`predict`: a CSV row for each answer; or with masks, a file for each input."""

import sys

from widecaps_jax import errors, text
from widecaps_jax.commands import common
from widecaps_jax.runs.loading import load


def run(
    model: str,
    paths: list[str],
    top_k: int | None = None,
    out: str | None = None,
    routing: str | None = None,
    trust_code: bool = False,
) -> int:
    trained = load(model, routing=routing, trust_code=trust_code)
    target, status = trained.target, 0
    kept = "" if sys.stdout.isatty() else "\r\n\t"  # A file gets names as they are, in quotes.
    rows = target.predict_files(
        trained.forward, trained.intake, common.input_files(paths), out, top_k
    )
    header = ["path", *target.predicted_header(trained.temperature is not None)]
    for i, row in enumerate(rows):
        if not i:
            print(text.csv_line(map(text.one_line, header)))
        if isinstance(row, errors.UserError):
            print(f"Error: {text.one_line(str(row))}", file=sys.stderr)
            status = row.exit_status
        else:
            print(text.csv_line(text.one_line(cell, kept) for cell in row))
    return status
