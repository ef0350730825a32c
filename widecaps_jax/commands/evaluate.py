"""`eval`: accuracy, per-class figures and the confusion matrix."""

from json import dumps

from widecaps_jax.analysis import scores
from widecaps_jax.commands import common
from widecaps_jax.training.model import load

_LARGEST_MATRIX = 30


def run(
    workdir: str, data: str | None = None, json: bool = False, routing: str | None = None
) -> None:
    model = load(workdir, routing=routing)
    examples = scores.examples_for(model, data)
    scored = scores.score(
        examples.labels, model.predict(examples.images).argmax(-1), model.class_names
    )
    if json:
        print(dumps(scored))
        return
    low, high = scored["interval_95"]
    print(
        f"Accuracy {scored['accuracy']:.2%} on {len(examples):,} images (95% interval {low:.2%} "
        f"to {high:.2%})"
    )
    print(f"Balanced accuracy {scored['balanced_accuracy']:.2%}\n")
    rows = [
        [c["name"], c["examples"], *map(scores.percent, (c["precision"], c["recall"]))]
        for c in scored["classes"]
    ]
    common.print_table([["Class", "Images", "Precision", "Recall"], *rows])
    print()
    if len(rows) > _LARGEST_MATRIX:
        common.print_table(
            [["True class", "Predicted", "Images"], *scores.commonest_confusions(scored)], left=2
        )
    else:
        matrix = [[f"{i}: {rows[i][0]}", *counts] for i, counts in enumerate(scored["confusion"])]
        common.print_table([["True \\ predicted", *range(len(rows))], *matrix])
