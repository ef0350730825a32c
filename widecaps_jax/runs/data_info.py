"""What a model remembers of its data."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from widecaps_jax import errors, tasks
from widecaps_jax.config import build, recipes
from widecaps_jax.data import axes, decode, inputs
from widecaps_jax.data.scale import Scale
from widecaps_jax.data.table import Table
from widecaps_jax.routing import revision

SPLIT_RULES = 4  # Raise it when the same config would draw other splits, and see `migrate.drawn`.


@dataclasses.dataclass(frozen=True)
class DataInfo:
    """All but the table is in `config.json` and in weights files. None stands for not recorded.

    Attributes:
        image_shape: What examples are decoded to, or a patch. A canvas makes `input_shape` larger.
        examples: How many each split has.
        total: How many the data has, in use or not.
        fingerprint: Of the splits as the run has them: all labels, and a sample of the pixels.
        digest: Of all pixels and labels as they were read, before any subset was taken.
        content_digest: Of the examples' stored content, whatever their order, labels and splits.
        group_digest: Of which example is in which group. Empty if there are none.
        window: With the four fields after it, it makes the `scale`.
        group_by: The column or pattern that named the groups, which is applied to other data too.
        rate: That its recordings were sampled at.
        resizes: Whether examples of another size are resized. Else they are read in windows.
        target_name: With `class_names` and `target_details`, it makes the `task`.
        split_rules: The version of the rules by which the splits were drawn.
        by_name: Whether the data was the download of `data.name`, and not some copy.
        ancestors: The runs that this one was fine-tuned from, as `lineage` describes them.
        start_digest: Of the weights that it took from the last of those.
    """

    class_names: list[str]
    image_shape: tuple[int, ...]
    input_shape: tuple[int, ...]
    mean: list[float]
    std: list[float]
    examples: dict[str, int]
    total: int | None
    fingerprint: str
    digest: str | None
    content_digest: str | None
    group_digest: str | None
    window: Any
    pixel_type: str
    rounded: bool
    photographs: bool
    clips_strays: bool
    group_by: str | None
    rate: int | None
    resizes: bool
    statistics: inputs.Statistics | None
    target_name: str
    target_details: dict[str, Any]
    split_rules: int
    by_name: bool
    ancestors: list[dict[str, Any]] | None = None
    start_digest: str | None = None
    read_table: Callable[[], Table | None] = dataclasses.field(
        default=lambda: None, repr=False, compare=False
    )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "DataInfo":
        fields = {f.name: stored[f.name] for f in dataclasses.fields(cls) if f.repr}
        if fields["target_name"] not in tasks.BY_NAME:
            raise errors.unknown_name("target", fields["target_name"], tasks.BY_NAME)
        fields.update({key: tuple(fields[key]) for key in ("image_shape", "input_shape")})
        return cls(**fields)

    def to_json(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.repr}

    @property
    def table(self) -> Table | None:
        """Read when it is first needed. A weights file has none."""
        return self.read_table()

    @property
    def names_digest(self) -> str:
        return hashlib.sha256(json.dumps(self.class_names).encode()).hexdigest()

    def has_examples_of(self, stored: "DataInfo") -> bool:
        return self.fingerprint == stored.fingerprint and stored.digest in (None, self.digest)

    def changes_from(self, stored: "DataInfo", source: str | None) -> list[str]:
        """How this data, which was read from `source`, differs from what a run recorded."""
        source = source or "the dataset"
        is_regrouped = stored.group_digest not in (None, self.group_digest)
        if is_regrouped and self.content_digest == stored.content_digest:
            return [f"{source} has other groups"]
        if is_regrouped or not self.has_examples_of(stored):
            return [f"{source} holds other images or labels"]
        pairs = zip(stored.class_names, self.class_names, strict=False)
        renamed = [f"{old!r} is now {new!r}" for old, new in pairs if old != new]
        if self.class_names != stored.class_names:
            return [f"{source} has other class names ({errors.listed(renamed) or 'more or fewer'})"]
        if self.start_digest and stored.start_digest not in (None, self.start_digest):
            return ["train.init_from holds other weights"]
        return []

    @property
    def scale(self) -> Scale:
        return Scale.from_json(*(getattr(self, field) for field in Scale._fields))

    @property
    def task(self) -> tasks.Task:
        return tasks.BY_NAME[self.target_name](tuple(self.class_names), self.target_details)

    @property
    def has_labels(self) -> bool:
        return self.task.has_labels

    @property
    def multilabel(self) -> bool:
        return getattr(self.task, "several", False)

    @property
    def noun(self) -> str:
        return axes.NOUNS[len(self.image_shape) - 1]

    @property
    def epoch(self) -> int:
        """How many examples an epoch has."""
        return self.examples["train"] * self.task.repeats

    def network(
        self,
        config: ConfigDict,
        code: build.CodeByKey | None = None,
        given: nn.Module | None = None,
    ) -> Any:
        """For this data. A run that an earlier release began keeps that release's layers."""
        number = revision.LATEST if self.split_rules > 3 else 1
        network = build.build_network(config, self.task, code, given, number)
        return recipes.with_objective(network, config, self, code)

    def require_image_classes(self, purpose: str) -> None:
        if self.task.NAME != "class" or len(self.image_shape) != 3:
            raise errors.UserError(f"{purpose} needs a model that gives each image one class.")

    def unlike_training(self, images: Any) -> str | None:
        """A warning, if these scaled examples are far from those that were trained on."""
        rough = {"brightness": [float(np.mean(self.mean)), float(np.mean(self.std)) / 3]}
        rank = len(self.input_shape) - 1
        return inputs.unlike_training(images, self.statistics or rough, rank, self.scale)

    def normalized(self, pixels: Array) -> Array:
        """Pixels in 0..1 as the network takes them."""
        dtype = jnp.promote_types(jnp.result_type(pixels), jnp.float32)
        return (pixels - jnp.array(self.mean, dtype)) / jnp.array(self.std, dtype)

    def framed(self, images: Any) -> Any:
        """Images of `image_shape` as images of `input_shape`."""
        same = self.image_shape == self.input_shape or images.shape[1:] == self.input_shape
        return images if same else decode.on_canvas(images, self.input_shape[0])
