"""The convolutional stem and the residual stages."""

import dataclasses
import inspect

import flax.linen as nn

from widecaps_jax import errors, ops, parts
from widecaps_jax.layers import symmetry_checks
from widecaps_jax.layers.blocks import BLOCKS, Block
from widecaps_jax.layers.conv import Conv, Norm, require_window
from widecaps_jax.ops.maps import FeatureMap


def _fields_of(block: type[nn.Module]) -> set[str]:
    is_module = inspect.isclass(block) and issubclass(block, nn.Module)
    fields = {field.name for field in dataclasses.fields(block)} if is_module else set()
    if not {"width", "stride"} <= fields:
        raise errors.UserError(
            f"The block {block!r} must be a Flax module's class with the fields width and stride."
        )
    return fields


class Backbone(nn.Module):
    """A stem of plain convolutions, then stages of residual layers. The defaults are WideCaps'.

    The fields are the config's keys under `model`. `block` is a name, or a module's class with the
    fields `width` and `stride`; it also gets those other fields of `layers.Block` that it has.
    Training with `stochastic_depth` needs the random stream "depth".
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

    @nn.compact
    def __call__(self, x: FeatureMap, train: bool = False) -> FeatureMap:
        block = parts.find("block", self.block, BLOCKS)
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
                relu=not raw,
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
                    "inner_ratios": self.inner_ratios,
                    "se_units": self.se_units,
                    "identity_init": self.identity_init,
                    "skip": self.skip,
                    "drop_rate": self.stochastic_depth * done / sum(self.depths),
                    "symmetry": self.symmetry,
                    "kernel": self.block_kernel,
                    "follows_stem": done == 1,
                    "name": f"stage{stage}_layer{i + 1}",
                }
                if not issubclass(block, Block):  # A field of that name may mean something else.
                    del offered["kernel"]
                layer = make(**{key: offered[key] for key in offered.keys() & fields})
                if on_trial and i < 2:  # A stage's later layers are like its second.
                    symmetry_checks.check_maps(layer, "block", group, x.shape, lifts=False)
                x = layer(x, train)
        return Norm(symmetry=self.symmetry, relu=True, name="exit")(x, train) if raw else x
