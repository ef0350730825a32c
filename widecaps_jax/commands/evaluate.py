"""`eval`: the figures with their intervals, those of each class, and the confusion matrix."""

from collections.abc import Mapping
from json import dumps
from pathlib import Path

from widecaps_jax import errors, files, text
from widecaps_jax.analysis import scores
from widecaps_jax.analysis.examples import examples_for
from widecaps_jax.commands import common
from widecaps_jax.runs import evaluation
from widecaps_jax.runs.loading import load
from widecaps_jax.runs.predictions import Predictions


def _print_confusions(scored: evaluation.Scores) -> None:
    names = [entry["name"] for entry in scored["classes"]]
    if len(names) > scores.LARGEST_MATRIX:
        rows = scores.commonest_confusions(scored)
        common.print_table([["True class", "Predicted", "Images"], *rows], left=2)
    else:
        matrix = [[f"{i}: {names[i]}", *counts] for i, counts in enumerate(scored["confusion"])]
        common.print_table([["True \\ predicted", *range(len(names))], *matrix])


def _print(scored: evaluation.Scores) -> None:
    low, high = scored["interval_95"]
    print(
        f"Accuracy {scored['accuracy']:.2%} on {scored['examples']:,} images "
        f"(95% interval {low:.2%} to {high:.2%})"
    )
    print(f"Balanced accuracy {scored['balanced_accuracy']:.2%}\n")
    header, _, *rows = scores.overall_table(scored)
    common.print_table([header, *rows])
    print("", *map(text.one_line, scores.method(scored)), "", sep="\n")
    common.print_table(scores.class_table(scored))
    if not scored["multilabel"]:
        print()
        _print_confusions(scored)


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
    trained = load(model, routing=routing, trust_code=trust_code)
    examples = examples_for(trained, data, common.parsed(overrides))
    found = Predictions.of(
        trained.logits(examples.images), examples, trained.class_names, bool(out)
    )
    if out:
        files.write_output(Path(out), found.as_csv())
    scored = evaluation.score(found, trained.config.train.positive_class)
    if json:
        print(dumps(scored))
    else:
        _print(scored)
