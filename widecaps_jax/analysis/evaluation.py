"""Answers as `templates/scores.html` shows them."""

from widecaps_jax import reports
from widecaps_jax.data import preview
from widecaps_jax.runs.data_info import DataInfo
from widecaps_jax.tasks import Answers


class Evaluation:
    def __init__(self, info: DataInfo, answers: Answers, positive_class: str | None) -> None:
        report = reports.of(info.task)
        self.scored = scored = info.task.score(answers, positive_class)
        self.headline = report.headline(scored, info.noun)[0]
        self.overall, self.method = report.overall_table(scored), report.method(scored)
        self.tables, self.figures = report.tables(scored, True), report.figures(answers, scored)
        self.tiles_title, tiles = report.tiles(answers)
        self.tiles = [
            tile._replace(image=preview.viewable(tile.image, info.scale))
            if tile.image.ndim == 2
            else tile
            for tile in tiles
        ]
