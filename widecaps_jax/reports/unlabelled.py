"""What is shown of training without labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from widecaps_jax import errors
from widecaps_jax.reports.base import Report
from widecaps_jax.tasks.answers import Answers, Scores
from widecaps_jax.tasks.unlabelled import NO_PREDICTIONS


class UnlabelledReport(Report):
    def predicted_header(self, calibrated: bool) -> Sequence[str]:
        raise errors.UserError(NO_PREDICTIONS)

    def explained(self, logits: np.ndarray, calibrated: bool) -> tuple[list[dict[int, str]], str]:
        raise errors.UserError(NO_PREDICTIONS)

    def csv_columns(self, answers: Answers) -> dict[str, Any]:
        return {"loss": answers["loss"]}

    def method(self, scores: Scores) -> list[str]:
        return ["The loss is the objective's, on views that are the same in every evaluation."]
