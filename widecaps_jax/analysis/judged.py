"""Predictions as `templates/scores.html` shows them."""

from typing import NamedTuple

import numpy as np

from widecaps_jax.analysis import score_plots, scores
from widecaps_jax.runs import evaluation
from widecaps_jax.runs.outcomes import Outcomes
from widecaps_jax.runs.predictions import Predictions

_MOST_ROWS = 200


class Mistake(NamedTuple):
    confidence: float
    image: np.ndarray
    said: str
    label: str
    name: str


def mistakes(seen: Outcomes, class_names: list[str]) -> list[Mistake]:
    found = seen.predictions(class_names)
    return [
        Mistake(
            float(seen.confidence[row]),
            image,
            found.named(found.predicted[row]),
            found.named(found.labels[row]),
            str(found.names[row]),
        )
        for row, image in zip(seen.mistake_rows, seen.mistake_images, strict=True)
    ]


class Judged:
    def __init__(self, found: Predictions, positive_class: str | None) -> None:
        self.scored = scored = evaluation.score(found, positive_class)
        self.overall, self.method = scores.overall_table(scored), scores.method(scored)
        self.classes = scores.class_table(scored, intervals=True)[: 1 + _MOST_ROWS]
        self.hidden = max(len(found.class_names) - _MOST_ROWS, 0)
        many = len(found.class_names) > scores.LARGEST_MATRIX
        self.confusions = scores.commonest_confusions(scored) if many else None
        self.curves = score_plots.curves(found, scored)
