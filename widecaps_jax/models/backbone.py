"""The convolutional stem and the residual stages."""

import dataclasses
import inspect
from typing import Any

import flax.linen as nn
import jax

from widecaps_jax import errors, ops, plugins
from widecaps_jax.layers import symmetry_checks
from widecaps_jax.layers.blocks import BLOCKS, Block
from widecaps_jax.layers.conv import Conv, Norm, require_window
from widecaps_jax.models.wrapper import Wrapper
from widecaps_jax.ops.maps import Activation, FeatureMap
from widecaps_jax.ops.norm import Synchronised

ACTIVATIONS: dict[str, Activation] = {"relu": nn.relu, "gelu": nn.gelu, "silu": nn.silu}
# The fields of a block, each with the field of `Backbone` that sets it.
_OF_BLOCKS = {
    "inner_ratios": "inner_ratios",
    "se_units": "se_units",
    "identity_init": "identity_init",
    "skip": "skip",
    "kernel": "block_kernel",
    "activation": "activation",
}


def _fields_of(block: type[nn.Module]) -> set[str]:
    is_module = inspect.isclass(block) and issubclass(block, nn.Module)
    fields = {field.name for field in dataclasses.fields(block)} if is_module else set()
    if not {"width", "stride"} <= fields:
        raise errors.UserError(
            f"The block {block!r} must be a Flax module's class with the fields width and stride."
        )
    if not issubclass(block, Block):  # Fields of these names may mean something else.
        fields -= {"kernel", "activation"}
    return fields - set(getattr(block, "unused_fields", ()))


class Backbone(Synchronised):
    """A stem of plain convolutions, then stages of residual layers. The defaults are WideCaps'.

    The fields are the config's keys under `model`. `block` is a name, or a module's class with the
    fields `width` and `stride`; it also gets those other fields of `layers.Block` that it has.
    `activation` is a name or a function. Training with `stochastic_depth` needs the random
    stream "depth".
    """

    stem_widths: tuple[int, ...] = (16, 32, 64, 128)
    stem_strides: tuple[int, ...] = (1, 1, 1, 1)
    stem_kernel: int = 3
    stem_padding: str = "SAME"
    stem_norm: bool = False
    block: str | type[nn.Module] = "bottleneck"
    depths: tuple[int, ...] = (4, 8, 4)
    widths: tuple[int, ...] = (64, 128, 256)
    strides: tuple[int, ...] = (1, 2, 2)
    inner_ratios: tuple[float, ...] = (0.25, 0.5)
    se_units: int = 16
    identity_init: bool = True
    remat: bool = False
    skip: str = "projection"
    stochastic_depth: float = 0.0
    symmetry: str | None = None
    block_kernel: int = 3
    activation: str | Activation = "relu"

    @nn.nowrap
    def unused_fields(self) -> set[str]:
        """Those that have no effect, given the others."""
        taken = _fields_of(plugins.find("block", self.block, BLOCKS)) if self.depths else set()
        unused = {own for field, own in _OF_BLOCKS.items() if field not in taken}
        if not self.depths:
            unused |= {"block", "stochastic_depth", "remat"}
        if self.stem_widths:
            return unused - {"activation"}
        return unused | {"stem_kernel", "stem_padding", "stem_norm"}

    @nn.compact
    def __call__(self, x: FeatureMap, train: bool = False) -> FeatureMap:
        block = plugins.find("block", self.block, BLOCKS)
        activation = plugins.find("activation", self.activation, ACTIVATIONS)
        fields, raw = _fields_of(block), getattr(block, "preactivated", False)
        if self.stochastic_depth and "drop_rate" not in fields:
            raise errors.UserError(f"Stochastic depth needs a field drop_rate in {block.__name__}.")
        group = ops.Group(self.symmetry)
        symmetry_checks.require_field(block, "block", group)
        on_trial = group.name and self.is_initializing() and block not in BLOCKS.values()

        x = x if self.stem_widths else group.tile(x)
        for i, (width, stride) in enumerate(zip(self.stem_widths, self.stem_strides, strict=True)):
            if self.stem_padding == "VALID":
                require_window(x.shape[1:-1], self.stem_kernel, "the stem")
            stem = Conv(
                width,
                self.stem_kernel,
                stride,
                self.stem_padding,
                norm=self.stem_norm,
                bias=not raw,
                symmetry=self.symmetry,
                lifts=i == 0,
                activation=None if raw else activation,
                name=f"stem{i + 1}",
            )
            x = stem(x, train)

        make = nn.remat(block, static_argnums=(2,)) if self.remat else block
        stages, done = zip(self.depths, self.widths, self.strides, strict=True), 0
        for stage, (depth, width, stride) in enumerate(stages, start=1):
            for i in range(depth):
                done += 1
                offered = {
                    "width": group.whole(width),
                    "stride": 1 if i else stride,
                    **{field: getattr(self, own) for field, own in _OF_BLOCKS.items()},
                    "activation": activation,
                    "drop_rate": self.stochastic_depth * done / sum(self.depths),
                    "symmetry": self.symmetry,
                    "follows_stem": done == 1,
                    "name": f"stage{stage}_layer{i + 1}",
                }
                layer = make(**{key: offered[key] for key in offered.keys() & fields})
                if on_trial and i < 2:  # A stage's later layers are like its second.
                    symmetry_checks.check_maps(layer, "block", group, x.shape, lifts=False)
                x = layer(x, train)
        if not raw:
            return x
        return Norm(symmetry=self.symmetry, activation=activation, name="exit")(x, train)


def stem(
    filters: int, kernel: int, stride: int = 1, padding: str = "SAME", norm: bool = False
) -> Backbone:
    """One convolution with a ReLU, and no residual layers."""
    no_stages: Any = {"depths": (), "widths": (), "strides": ()}
    return Backbone((filters,), (stride,), kernel, padding, norm, **no_stages, parent=None)


class Frozen(Wrapper):
    """Keeps a backbone in evaluation mode, and the training's gradients out of it."""

    symmetry: str | None = None

    def __call__(self, x: FeatureMap, train: bool = False) -> FeatureMap:
        features = self.wrapped(x, False)
        return jax.lax.stop_gradient(features) if train else features


def features_of(backbone: nn.Module, images: FeatureMap, train: bool) -> FeatureMap:
    """Calls any backbone, and checks what it is given and what it gives."""
    if symmetry := getattr(backbone, "symmetry", None):
        if images.ndim != 4:
            raise errors.UserError(f"model.symmetry={symmetry} is for two-dimensional images.")
        if images.shape[1] != images.shape[2]:
            raise errors.UserError(
                f"model.symmetry={symmetry} needs square images, since a quarter turn of a "
                f"{images.shape[1]}×{images.shape[2]} one has another shape. Set data.image_size "
                "to resize them, or data.canvas_size to pad them."
            )
        if backbone.is_initializing() and type(backbone) not in (Backbone, Frozen):
            group = ops.Group(symmetry)
            symmetry_checks.check_maps(backbone, "backbone", group, images.shape, lifts=True)
    features = backbone(images, train)
    if getattr(features, "ndim", None) != images.ndim:
        raise errors.UserError(
            "The backbone must give a feature map [batch, *space, channels], not "
            f"{getattr(features, 'shape', type(features).__name__)}."
        )
    return features
