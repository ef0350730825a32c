"""Starts a run from another run's weights."""

import jax

from widecaps_jax import errors, plugins
from widecaps_jax.experiment.resolve import Experiment
from widecaps_jax.log import log
from widecaps_jax.models.variables import Variables
from widecaps_jax.runs import checkpoints
from widecaps_jax.runs.loading import read

_OF_THE_CLASSES = ("classes", "classifier", "attention", "decoder", "presence", "readout")


def _module(key: str) -> str:
    """`params.backbone.stem1.norm.scale` belongs to `backbone.stem1`."""
    names = key.split(".")[1:-1]
    return ".".join(names[:2] if names[:1] != ["attention"] else names[:1])


def transferred(experiment: Experiment, fresh: Variables) -> Variables:
    """`fresh` variables, with every module that fits replaced from `train.init_from`."""
    config, source = experiment.config, experiment.config.train.init_from
    (record, old, _), new = read(source), checkpoints.flatten(fresh)
    anew = {_module(k) for k, x in new.items() if k not in old or old[k].shape != x.shape}
    modules = {_module(key) for key in new}
    # Weights of the right shape still mean nothing for other classes, or under another router.
    if record.info.class_names != experiment.info.class_names:
        anew |= {m for m in modules if m.startswith(_OF_THE_CLASSES)}
    if plugins.portable(record.config.model.routing) != plugins.portable(config.model.routing):
        anew |= {m for m in modules if not m.startswith(("backbone", "primary"))}
    if anew == modules:
        raise errors.UserError(
            f"No weights of {source} fit this model. Use the same model settings as that run."
        )
    lost = sorted(m for m in anew if m.startswith("backbone"))
    if config.train.freeze_backbone and lost:
        raise errors.UserError(
            f"train.freeze_backbone would freeze random weights: {', '.join(lost)} of "
            f"{source} do not fit this model or these images."
        )
    log.info("Starting from %s. Made anew: %s.", source, ", ".join(sorted(anew)) or "nothing")
    leaves = [x if _module(key) in anew else old[key] for key, x in new.items()]
    return jax.tree.unflatten(jax.tree.structure(fresh), leaves)
