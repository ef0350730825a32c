"""What a pretrained backbone decides of a run: its layout, image size and normalisation."""

import dataclasses
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from widecaps_jax import errors, plugins
from widecaps_jax.config import values
from widecaps_jax.models import hub
from widecaps_jax.runs import loading
from widecaps_jax.runs.data_info import DataInfo


def _layout_in(config: ConfigDict) -> hub.Layout | None:
    text = config.model.backbone_layout
    return hub.Layout.parse(text) if text else None


def _of_first_run(spec: str, source: str) -> hub.Layout:
    """The weights will come from that run, so the backbone's own files may be gone."""
    record = loading.read(source).record
    layout = _layout_in(record.config)
    if layout and layout.name == plugins.portable(spec):
        return layout
    if layout and (asked := hub.describe(spec)).digest == layout.digest:
        return asked
    raise errors.UserError(
        f"train.init_from={source} has the backbone {record.config.model.backbone}, and this "
        f"config has {spec}. Set model.backbone to the first, or unset train.init_from."
    )


def with_layout(config: ConfigDict, resumed: bool, used: bool) -> ConfigDict:
    """Fills in the backbone's keys. A run that has begun needs its files no more."""
    if not used or not values.names_pretrained_backbone(config):
        return values.updated(config, {"model.backbone_layout": None})
    spec, source, layout = config.model.backbone, config.train.init_from, _layout_in(config)
    is_local = not spec.startswith(plugins.HUB)
    spec = plugins.absolute(spec if plugins.is_folder(spec) or not is_local else f"./{spec}")
    may_have_changed = is_local and not source and Path(spec).is_dir()
    if not (resumed and layout and layout.name == plugins.portable(spec)) or may_have_changed:
        layout = _of_first_run(spec, source) if source else hub.describe(spec)
    asked = config.data.image_size and int(np.clip(np.max(config.data.image_size), 14, 2048))
    size = config.model.backbone_size or asked or layout.side
    changes = {"backbone": spec, "backbone_layout": str(layout), "backbone_size": size}
    return values.updated(config, {f"model.{key}": value for key, value in changes.items()})


def normalized_as_backbone(config: ConfigDict, info: DataInfo) -> DataInfo:
    if (layout := _layout_in(config)) is None:
        return info
    if len(info.input_shape) != 3:
        raise errors.UserError(
            f"The backbone {layout.name} is for images, and these are {info.noun}."
        )
    mean, std = layout.normalization(info.input_shape[-1])
    return dataclasses.replace(info, mean=mean, std=std)
