"""The keys under `augment`, `loss` and `optimizer`."""

from widecaps_jax.config.keys.option import Option, choice, plugin

# fmt: off
OPTIONS = {
    "augment.shift": Option(4, int, "Pad by this many pixels, and crop at random. None: from the number of axes.", 0, 65536, optional=True),
    "augment.flip": Option(True, bool, "Mirror half of the images."),
    "augment.cutout": Option(0, int, "Blank a random square of this side.", 0),
    "augment.mixup": Option(0.0, float, "Mixup's α; 0 is off.", 0),
    "augment.cutmix": Option(0.0, float, "CutMix's α; 0 is off. With mixup too, each image gets one of the two.", 0),
    "augment.rotation": Option(0.0, float, "Turn by up to this many degrees, either way.", 0, 180),
    "augment.jitter": Option(0.0, float, "Change the contrast by up to this share, and the brightness by a quarter of it.", 0, 1),
    "augment.colour": Option(0.0, float, "Change the saturation by up to this share and each channel by half of it, and turn a fifth of the images grey.", 0, 1, is_later=True),
    "augment.trivial": Option(0.0, float, "TrivialAugment's strength: 0 is off, and 1 gives RandAugment's ranges.", 0, 1),
    "augment.min_crop_area": Option(1.0, float, "Below 1: random resized crops of at least this share of the area. None: from the number of axes.", 0.01, 1, optional=True),
    "augment.function": plugin(None, "Your own step, after these and before mixing."),

    "loss.name": plugin(None, "None: the target's own; for classes, the router's.", "cross_entropy", "margin", "tightening_margin", "spread", "negative_log", "binary_cross_entropy", "dice_cross_entropy", "squared_error", "absolute_error"),
    "loss.label_smoothing": Option(0.0, float, "For the cross-entropies and `negative_log`.", 0, 0.99),
    "loss.class_weights": Option(None, float, "`balanced`, or a number for each class.", 0, several=True, words=("balanced",)),
    "loss.reconstruction_weight": Option(0.0005, float, "Of the decoder's squared error: its sum over an example, or with masks its mean.", 0),
    "loss.reconstruction_over": Option("all", str, "With masks: the pixels that this mean is over.", choices=("all", "foreground"), is_later=True),

    "optimizer.name": plugin("sgd", "The optimizer.", "sgd", "adam", "adamw", "muon"),
    "optimizer.learning_rate": Option(0.01, float, "The schedule's peak.", 1e-12),
    "optimizer.adam_learning_rate": Option(0.01, float, "With `muon`: the peak for all but convolution kernels.", 1e-12),
    "optimizer.skip_rate": Option(1.0, float, "Multiplies the steps, decay included, of each skip's projection between equal widths.", 0),
    "optimizer.backbone_rate": Option(1.0, float, "Multiplies the backbone's steps, decay included.", 0),
    "optimizer.momentum": Option(0.9, float, "Momentum, or AdamW's β₁.", 0, 0.9999),
    "optimizer.weight_decay": Option(5e-4, float, "On every matrix of weights: L2 for `sgd` and `adam`, decoupled for `adamw`; `muon` decays convolution kernels only.", 0),
    "optimizer.clip_norm": Option(None, float, "Clip the gradient to this global norm.", 1e-12),
    "optimizer.schedule": choice("step", "The rate after warm-up.", "step", "cosine", "linear", "constant"),
    "optimizer.warmup_fraction": Option(0.0, float, "Share of the run spent in linear warm-up.", 0, 0.99),
    "optimizer.decay_every_epochs": Option(60, int, "`step`: epochs between drops.", 1),
    "optimizer.decay_at_epochs": Option((), int, "`step`: drop at these epochs instead.", 1),
    "optimizer.restart_every_epochs": Option(None, int, "`step`: go back to the peak this often.", 1, is_later=True),
    "optimizer.decay_factor": Option(0.5, float, "`step`: what each drop multiplies by.", 1e-6, 1),
    "optimizer.average_decay": Option(None, float, "Evaluate and predict with a moving average of the weights, of this decay.", 0, 0.999999),
}
# fmt: on
