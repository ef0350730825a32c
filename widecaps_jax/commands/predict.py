"""`predict`: a CSV row for each image, or for each of its most likely classes."""

import itertools
import sys

import numpy as np

from widecaps_jax import errors, text
from widecaps_jax.commands import common
from widecaps_jax.data import decode
from widecaps_jax.runs.loading import load

_CHUNK = 256


def run(
    model: str,
    paths: list[str],
    top_k: int | None = None,
    routing: str | None = None,
    trust_code: bool = False,
) -> int:
    trained = load(model, routing=routing, trust_code=trust_code)
    if top_k is None and not trained.multilabel:  # Several labels each have their own answer.
        top_k = 1
    images, status = common.image_paths(paths), 0
    kept = "" if sys.stdout.isatty() else "\r\n\t"  # A file gets names as they are, in quotes.
    print("path,label,probability")
    while chunk := list(itertools.islice(images, _CHUNK)):
        decoded = decode.decode_chunk(list(chunk), trained.image_shape, trained.info.scale)
        for failure in decoded.failures.values():
            print(f"Error: cannot read {text.one_line(failure)}", file=sys.stderr)
            status = errors.UserError.exit_status
        readable = [path for i, path in enumerate(chunk) if i not in decoded.failures]
        for path, probabilities in zip(readable, trained.predict(decoded.pixels), strict=True):
            for label in np.argsort(-probabilities, kind="stable")[:top_k]:
                cells = (text.one_line(cell, kept) for cell in (path, trained.class_names[label]))
                print(text.csv_line([*cells, f"{probabilities[label]:.6f}"]))
    return status
