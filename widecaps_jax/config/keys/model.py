"""The keys under `model`."""

from widecaps_jax.config.keys.option import Option, choice, part

# fmt: off
OPTIONS = {
    "model.backbone": part("residual", "What makes the feature map.", "residual"),
    "model.stem_widths": Option((16, 32, 64, 128), int, "Filters of each stem convolution.", 1),
    "model.stem_strides": Option((1, 1, 1, 1), int, "Their strides. None: from the image size.", 1, optional=True),
    "model.stem_kernel": Option(3, int, "Their kernel size.", 1),
    "model.stem_norm": Option(False, bool, "Batch norm in the stem."),
    "model.padding": choice("SAME", "Of the stem and the primary capsules.", "SAME", "VALID"),
    "model.block": part("bottleneck", "The residual layer.", "bottleneck", "basic", "preactivation"),
    "model.depths": Option((4, 8, 4), int, "Layers in each stage.", 1),
    "model.widths": Option((64, 128, 256), int, "Output channels of each stage.", 1),
    "model.strides": Option((1, 2, 2), int, "Stride of each stage's first layer. None: from the image size.", 1, optional=True),
    "model.inner_ratios": Option((0.25, 0.5), float, "A bottleneck's first two widths, as shares of its third.", 0.01, 8),
    "model.se_units": Option(16, int, "Hidden units of each layer's SE; 0 is no SE.", 0),
    "model.init": choice("identity", "How residual layers start.", "identity", "he_normal"),
    "model.skip": choice("projection", "The skip of a bottleneck or basic layer that keeps its input's shape.", "projection", "identity"),
    "model.stochastic_depth": Option(0.0, float, "In training, the last layer drops its branch for this share of the images, and earlier layers for fewer.", 0, 0.99),
    "model.primary_types": Option(4, int, "Primary capsules at each position.", 1),
    "model.primary_dim": Option(16, int, "Numbers in each.", 1),
    "model.primary_kernel": Option(3, int, "Their convolution's kernel size.", 1),
    "model.primary_stride": Option(2, int, "Its stride. None: from the image size.", 1, optional=True),
    "model.primary_norm": choice("channels", "What their batch norm is over.", "channels", "capsule", "none"),
    "model.primary_squash": Option(True, bool, "Squash their poses."),
    "model.hidden_types": Option((), int, "Capsule types in each hidden capsule layer.", 1),
    "model.hidden_kernels": Option((), int, "Their windows; 0, or none given, is dense.", 0),
    "model.hidden_strides": Option((), int, "Their strides; none given is 1.", 1),
    "model.hidden_padding": choice("VALID", "Of their windows.", "VALID", "SAME"),
    "model.hidden_raw_pose": Option(False, bool, "Hidden FM layers pass on H, not H / ‖H‖."),
    "model.capsule_dim": Option(16, int, "Numbers in a hidden or class capsule.", 1),
    "model.votes": choice("matrix", "How a pose becomes a vote.", "matrix", "vector"),
    "model.share_votes": Option(False, bool, "Share vote weights over positions."),
    "model.vote_norm": Option(True, bool, "Batch norm on the votes."),
    "model.vote_scale": choice(None, "`root` divides normalised votes by √children; `by_loss` does so if the router's own loss is `margin`. None: as the router declares.", "one", "root", "by_loss"),
    "model.vote_init_std": Option(0.1, float, "Deviation of the initial vote weights.", 1e-6),
    "model.routing": part("fm", "The router, or `none`."),
    "model.attention_capsules": Option(True, bool, "SE over the class capsules."),
    "model.attention_gates": choice(None, "What it multiplies, besides the pose. None: what the router gives.", "logit", "activation"),
    "model.decoder_widths": Option((), int, "Hidden widths of a reconstruction decoder.", 1),
}
# fmt: on
