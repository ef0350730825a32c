"""Answers as `templates/scores.html` shows them."""

from ml_collections import ConfigDict

from widecaps_jax.data import preview
from widecaps_jax.runs.data_info import DataInfo
from widecaps_jax.targets import Answers


class Judged:
    def __init__(self, info: DataInfo, answers: Answers, config: ConfigDict) -> None:
        target = info.target
        self.scored = scored = target.score(answers, config)
        self.headline = target.headline(scored, info.noun)[0]
        self.overall, self.method = target.overall_table(scored), target.method(scored)
        self.tables, self.figures = target.tables(scored, True), target.figures(answers, scored)
        self.tiles_title, tiles = target.tiles(answers)
        self.tiles = [
            tile._replace(image=preview.viewable(tile.image, info.scale))
            if tile.image.ndim == 2
            else tile
            for tile in tiles
        ]
