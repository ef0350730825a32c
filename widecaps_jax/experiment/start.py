"""What a run starts from, and what part of its network it trains."""

import dataclasses
import functools
from pathlib import Path

import flax.linen as nn
import jax
from flax import traverse_util

from widecaps_jax.data import Split
from widecaps_jax.data.batches import Augmentation
from widecaps_jax.experiment import features, finetune
from widecaps_jax.experiment.resolve import Experiment
from widecaps_jax.log import caveat, log
from widecaps_jax.models import hub
from widecaps_jax.models.variables import Variables, initial_variables, without_backbone
from widecaps_jax.ops.maps import FeatureMap
from widecaps_jax.runs import checkpoints, frozen_backbone, loading


class _Given(nn.Module):
    """In the backbone's place, for features that it has made already."""

    def __call__(self, x: FeatureMap, train: bool = False) -> FeatureMap:
        return x


def _on_features(experiment: Experiment, extractor: features.Extractor) -> Experiment:
    def with_features(_: str, split: Split) -> Split:
        return dataclasses.replace(split, images=features.FeatureMaps(split.images, extractor))

    return dataclasses.replace(
        experiment,
        dataset=experiment.dataset.mapped(with_features),
        # The steps divide by 255 and then normalise, which now cancel.
        info=dataclasses.replace(
            experiment.info, input_shape=extractor.shape, mean=[0], std=[1 / 255]
        ),
        network=experiment.network.clone(inner=experiment.network.inner.clone(backbone=_Given())),
        variable_shapes=without_backbone(experiment.variable_shapes),
    )


class Start:
    """`trained` is the experiment that the steps run.

    Under a frozen pretrained backbone, that is the head alone, with features for its images. It is
    the whole, if each step needs the pixels or if several hosts share the work.
    """

    def __init__(self, experiment: Experiment, workdir: Path | None = None) -> None:
        config, self.experiment, self._workdir = experiment.config, experiment, workdir
        self._is_pretrained = bool(config.model.backbone_layout)
        self._is_frozen = self._is_pretrained and config.train.freeze_backbone
        needs_pixels = config.model.decoder_widths or config.model.crop or config.model.standardize
        needs_pixels = needs_pixels or experiment.recipe.augmentation != Augmentation()
        needs_pixels = needs_pixels or config.data.target == "none"
        self.extractor, self.trained = None, experiment
        if self._is_frozen and not needs_pixels and jax.process_count() == 1:
            self.extractor = features.Extractor(experiment, self._backbone_variables)
            self.trained = _on_features(experiment, self.extractor)

    @functools.cached_property
    def _backbone(self) -> checkpoints.Arrays:
        """The pretrained weights: the run's own copy, or else those that it starts from."""
        config, folder = self.experiment.config, self._workdir
        has_begun = folder and checkpoints.Checkpoints(folder).steps()
        if folder and has_begun and (own := frozen_backbone.read(folder)):
            return own
        if source := config.train.init_from:
            arrays = loading.read(source).variables
            return {key: x for key, x in arrays.items() if frozen_backbone.is_of_backbone(key)}
        whole = checkpoints.flatten(self.experiment.variable_shapes)
        names = {
            k.replace(".backbone", "", 1): k for k in whole if frozen_backbone.is_of_backbone(k)
        }
        layout = hub.Layout.parse(config.model.backbone_layout)
        shapes = {name: whole[key].shape for name, key in names.items()}
        return {names[k]: x for k, x in hub.weights(config.model.backbone, layout, shapes).items()}

    @functools.cached_property
    def _digest(self) -> str:
        return frozen_backbone.digest_of(self._backbone)

    def _backbone_variables(self) -> tuple[Variables, str]:
        nested = traverse_util.unflatten_dict(self._backbone, sep=".")
        return {name: modules["backbone"] for name, modules in nested.items()}, self._digest

    def check(self) -> None:
        """Reads the backbone that a new run starts from, and says how it will use it."""
        config = self.experiment.config
        if not self._is_pretrained:
            return
        layout = hub.Layout.parse(config.model.backbone_layout)
        seen = layout.seen(self.experiment.info.input_shape, config.model.backbone_size)
        rate = config.optimizer.backbone_rate
        use = "frozen" if self._is_frozen else f"fine-tuned at {rate:g} of the rate"
        log.info(
            "Backbone: %s, %d tensors, at %d×%d, %s.", layout.name, len(self._backbone), *seen, use
        )
        if self._is_frozen and not self.extractor:
            log.info(
                "It runs in every step, since augmentation, the model or other hosts need pixels."
            )

    def warn(self) -> None:
        rate = self.experiment.config.optimizer.backbone_rate
        if self._is_pretrained and not self._is_frozen and rate >= 1:
            caveat(
                "At the head's rate, the backbone may soon forget what it knew. Lower "
                "optimizer.backbone_rate, or set train.freeze_backbone=True."
            )

    def variables(self) -> Variables:
        """The first values of those of `trained`."""
        config, trained = self.experiment.config, self.trained
        fresh = initial_variables(
            trained.network, trained.info.input_shape, config.seed, not self._is_pretrained
        )
        if self._is_pretrained:
            arrays = checkpoints.flatten(fresh) | self._backbone
            fresh = checkpoints.unflatten(self.experiment.variable_shapes, arrays)
        if config.train.init_from:
            fresh = finetune.transferred(self.experiment, fresh)
        return without_backbone(fresh) if self.extractor else fresh

    def store_backbone(self) -> None:
        """Gives the run folder a frozen backbone's weights."""
        assert self._workdir
        if self._is_frozen:
            frozen_backbone.write(self._workdir, self._backbone, self._digest)

    def compute_features(self) -> None:
        if self.extractor:
            splits = self.trained.dataset.splits
            scores_test = self.experiment.config.train.evaluate_test
            self.extractor.fill([s.images for k, s in splits.items() if k != "test" or scores_test])
