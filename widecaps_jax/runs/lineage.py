"""The examples that a model has had, in its own run and in those that it was fine-tuned from.

A run folder lists them. A weights file has only digests of the whole data and the settings that
divided it, so its examples are known again only when that same data is at hand.
"""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from widecaps_jax import errors
from widecaps_jax.config import values
from widecaps_jax.data import Dataset
from widecaps_jax.data.table import Table
from widecaps_jax.log import caveat
from widecaps_jax.runs import datasets, frozen_backbone, loading
from widecaps_jax.runs.data_info import DataInfo

Ancestor = dict[str, Any]  # JSON: what it takes to draw a run's splits again, and to check them.


def _ancestor(config: ConfigDict, info: DataInfo) -> Ancestor:
    settings = {
        key: value
        for key, value in values.flatten(config).items()
        if key.startswith(("data.", "seed", "augment.shift")) and key != "data.path"
    }
    bare = dataclasses.replace(info, class_names=[], statistics={}, ancestors=[])
    return {"config": settings, **bare.to_json()}


def start_digest(source: str) -> str | None:
    """Of the weights in `train.init_from`. A run that has begun can do without them."""
    try:
        return frozen_backbone.digest_of(loading.read(source).variables)
    except errors.UserError:
        return None


def _recalled(ancestor: Ancestor, source: str | Dataset, known: Table) -> Table:
    """`known`, with the ancestor's rows if `source` is its data."""
    config, info = values.updated(ancestor["config"], {}), DataInfo.from_json(ancestor)
    try:
        if isinstance(source, Dataset):
            found = datasets.prepared(source, config, info, lambda _: known)[1]
        else:
            config.data.path = source
            found = datasets.load_for(config, stored=info, inherited=lambda _: known)[1]
    except errors.UserError:
        return known  # It cannot even be read as that data was.
    assert found.table is not None
    if found.has_examples_of(info):
        return found.table.bequeathed(info.fingerprint, info.has_labels)
    if found.digest == info.digest or found.content_digest == info.content_digest:
        # The same images, in splits that cannot be drawn again: any may have been trained on.
        return known + found.table.own.with_all("split", "train").bequeathed(
            info.fingerprint, info.has_labels
        )
    return known


@dataclasses.dataclass(frozen=True)
class Lineage:
    """`ancestors` are runs, the oldest first, and `listed` has the rows that are known of them."""

    ancestors: list[Ancestor] = dataclasses.field(default_factory=list)
    listed: Table = dataclasses.field(default_factory=Table.empty)

    @classmethod
    def before(cls, config: ConfigDict, info: DataInfo, passed: tuple[str, ...] = ()) -> "Lineage":
        """Of the weights that a run started from. If it kept no record, those may still exist."""
        if info.ancestors is not None:
            return cls(info.ancestors, info.table.inherited if info.table else Table.empty())
        if (source := config.train.init_from) and source not in passed:
            try:
                parent = loading.read(source).record
                return cls.of(parent.config, parent.info, (*passed, source))
            except errors.UserError:
                caveat(f"The model was fine-tuned from {source}, whose examples are not known.")
        return cls()

    @classmethod
    def of(cls, config: ConfigDict, info: DataInfo, passed: tuple[str, ...] = ()) -> "Lineage":
        """Of a trained model. With no table, its data may still be where it was."""
        earlier, own = cls.before(config, info, passed), _ancestor(config, info)
        if info.table:
            return cls(
                [*earlier.ancestors, own], info.table.bequeathed(info.fingerprint, info.has_labels)
            )
        whole = cls([*earlier.ancestors, own], earlier.listed)
        if config.data.path and not config.data.path.startswith("tfds:"):
            return cls(whole.ancestors, whole.rows_for(config.data.path, info.total))
        return whole

    def unlisted(self, rows: Table) -> list[Ancestor]:
        runs = set(rows.run)
        return [ancestor for ancestor in self.ancestors if ancestor["fingerprint"] not in runs]

    def rows_for(self, source: str | Dataset, total: int | None) -> Table:
        """All that can be known, given data of `total` examples."""
        rows = self.listed
        for ancestor in self.unlisted(rows):
            if total is None or ancestor["total"] in (None, total):
                rows = _recalled(ancestor, source, rows)
        return rows

    def inherited(self, config: ConfigDict) -> datasets.Inherited:
        """For `datasets.load_for` and `datasets.prepared`, with this config."""

        def rows(dataset: Dataset) -> Table:
            if not self.unlisted(self.listed):
                return self.listed
            has_path = config.data.path or config.data.name
            source = datasets.path_of(config.data) if has_path else dataset
            return self.rows_for(source, sum(map(len, dataset.splits.values())))

        return rows
