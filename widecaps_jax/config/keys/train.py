"""The keys under `train`."""

from widecaps_jax.config.keys.option import Option, choice

# fmt: off
OPTIONS = {
    "train.epochs": Option(300, int, "None: from the number of images.", 1, optional=True),
    "train.batch_size": Option(128, int, "Over all devices and hosts. None: from the number of images.", 1, optional=True),
    "train.accumulation_steps": Option(1, int, "Split each batch into this many, to save memory.", 1),
    "train.remat": Option(False, bool, "Recompute each residual layer in the backward pass, to save memory."),
    "train.dtype": choice("auto", "Of convolutions. `auto`: bfloat16 on an accelerator, and for a wide residual backbone on a processor with bfloat16 instructions; else float32. A run keeps its type when it resumes.", "auto", "float32", "bfloat16"),
    "train.steps_per_call": Option(None, int, "The most steps in one call to the device. None: up to 50.", 1, 10_000),
    "train.concurrent_graphs": Option(False, bool, "On a GPU, run independent kernels side by side in CUDA graphs. See [Speed](speed.md#on-a-gpu).", is_later=True),
    "train.objective": Option(None, str, "What trains without labels. None: `vicreg`.", choices=("vicreg", "masked"), is_plugin=True, is_later=True),
    "train.init_from": Option(None, str, "A run folder, a weights file or `pretrained:NAME` to fine-tune from."),
    "train.freeze_backbone": Option(False, bool, "Keep a pretrained backbone, or that of `train.init_from`, as it is."),
    "train.select_by": Option(None, str, "The run's model is the one that did best on validation by this: `loss`, or a metric of the target, such as `accuracy`, `balanced_accuracy`, `auc`, `f1`, `mae` or `dice`. None: the last."),
    "train.positive_class": Option(None, str, "The class whose sensitivity and specificity are the run's. None: 1, of the classes 0 and 1; each by name, of two others; the mean, of more."),
    "train.stop_after_steps": Option(None, int, "Checkpoint and exit at this step.", 1),
    "train.checkpoint_every_steps": Option(1000, int, "How often to save.", 1),
    "train.log_every_steps": Option(50, int, "How often to add a line to `metrics.jsonl`.", 1),
    "train.profile_steps": Option(0, int, "Write a profiler trace of this many steps to `profile/`.", 0),
    "train.flip_average": Option(False, bool, "Also report the test accuracy with mirrored images averaged in."),
    "train.evaluate_test": Option(True, bool, "False leaves the test split untouched, for searches."),
}
# fmt: on
