"""How often the 95% intervals hold the true value, in a seeded simulation.

python -m experiments.coverage [--trials 400]

Each scenario draws many small test sets from one population of answers. A metric's true value is
that of a very large draw.
"""

import argparse
from typing import NamedTuple

import numpy as np
import scipy.special

from widecaps_jax.studies import typeset
from widecaps_jax.tasks.classification import evaluation
from widecaps_jax.tasks.classification.predictions import Predictions

METRICS = ("accuracy", "balanced_accuracy", "auc", "average_precision", "f1", "calibration_error")
_LARGE = 200_000


class Scenario(NamedTuple):
    """`classes` and `groups` count images. The right class's logit leads by `skill`, give or take
    a standard normal for each image and `spread` times another for each group.
    """

    classes: tuple[int, ...]
    skill: float | tuple[float, ...]
    groups: tuple[int, ...] = ()
    spread: float = 0

    def drawn(self, rng: np.random.Generator, times: int = 1) -> Predictions:
        count = len(self.classes)
        labels = rng.permutation(np.repeat(np.arange(count), np.multiply(self.classes, times)))
        lead, groups = np.broadcast_to(self.skill, count)[labels], None
        if self.groups:
            groups = np.repeat(np.arange(len(self.groups) * times), self.groups * times)
            lead = lead + self.spread * rng.normal(size=groups[-1] + 1)[groups]
        logits = rng.normal(size=(len(labels), count)) + lead[:, None] * np.eye(count)[labels]
        answers = logits.argmax(1), scipy.special.softmax(2 * logits, 1)
        return Predictions([*map(str, range(count))], labels, *answers, labels, groups)


SCENARIOS = {
    "5 images": Scenario((3, 2), 1.8),
    "20 images, nearly all right": Scenario((10, 10), 3),
    "200 images": Scenario((100, 100), 1.5),
    "Classes of 107, 12 and 1": Scenario((107, 12, 1), (3, 1.5, 0.5)),
    "Classes of 200 and 3": Scenario((200, 3), (3, 0.5)),
    "20 classes of 2": Scenario((2,) * 20, 2.5),
    "4 groups of 25": Scenario((50, 50), 1.5, (25,) * 4, 1),
    "4 groups that differ widely": Scenario((50, 50), 3, (25,) * 4, 3),
    "Groups of 60, 20 and 10 of 2": Scenario((50, 50), 1.5, (60, 20, *(2,) * 10), 1),
    "30 groups of 8": Scenario((120, 120), 1.5, (8,) * 30, 1),
}


def _flat(scores: evaluation.Scores) -> dict[str, tuple[float | None, list[float] | None]]:
    last = scores["classes"][-1]
    found = {name: (scores[name], scores["intervals"].get(name)) for name in METRICS}
    return found | {n: (last[n], last["intervals"].get(n)) for n in ("sensitivity", "precision")}


def coverage(scenario: Scenario, trials: int) -> dict[str, tuple[float, float]]:
    """For each metric, the share of its intervals that hold the true value, and their mean width.

    Sensitivity and precision are those of the last class.
    """
    rng = np.random.default_rng(0)
    population = scenario.drawn(rng, _LARGE // sum(scenario.classes))
    truth = _flat(evaluation.score(population, intervals=False))
    tried = [_flat(evaluation.score(scenario.drawn(rng))) for _ in range(trials)]
    found = {}
    for name, (value, _) in truth.items():
        low, high = np.array([trial[name][1] for trial in tried if trial[name][1]]).T
        found[name] = float(np.mean((low <= value) & (value <= high))), float(np.mean(high - low))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    trials = parser.parse_args().trials
    found = {name: coverage(scenario, trials) for name, scenario in SCENARIOS.items()}
    titles = [evaluation.TITLES.get(name, name.capitalize()) for name in found["5 images"]]
    lines = [
        [name, *(f"{100 * held:.0f}" for held, _ in row.values()), f"{row['accuracy'][1]:.2f}"]
        for name, row in found.items()
    ]
    print(typeset.markdown([["Test set", *titles, "Width, of accuracy"], *lines]), end="")


if __name__ == "__main__":
    main()
