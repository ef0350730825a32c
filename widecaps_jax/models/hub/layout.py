"""All that is known of a pretrained backbone besides its weights."""

import dataclasses
import json
from typing import Any

import numpy as np

from widecaps_jax import errors


@dataclasses.dataclass(frozen=True)
class Layout:
    """`model.backbone_layout` holds this as JSON.

    Attributes:
        name: `model.backbone`, without a folder's path.
        digest: Of its `model.safetensors`.
        family: `"resnet"` or `"dinov2"`, whose file reads `sizes`.
        side: Of the images that it was trained on, which were normalised by `mean` and `std`.
    """

    name: str
    digest: str
    family: str
    sizes: dict[str, Any]
    side: int
    mean: list[float]
    std: list[float]

    @classmethod
    def parse(cls, text: str) -> "Layout":
        try:
            return cls(**json.loads(text))
        except (ValueError, TypeError) as error:
            raise errors.UserError(
                f"model.backbone_layout cannot be read ({error}). Leave it unset."
            ) from error

    def __str__(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    def normalization(self, channels: int) -> tuple[list[float], list[float]]:
        """The mean and deviation for images of this many channels."""
        if channels not in (1, 3):
            raise errors.UserError(
                f"{self.name} takes grey or colour images, and these have {channels} channels. "
                "Store three of them, or train on all with model.backbone=residual."
            )
        if channels == 3:
            return self.mean, self.std
        return [round(float(np.mean(self.mean)), 6)], [round(float(np.mean(self.std)), 6)]

    def seen(self, shape: tuple[int, ...], side: int | None) -> tuple[int, ...]:
        """The height and width that images are resized to: whole patches, in their own aspect."""
        unit, factor = self.sizes.get("patch", 1), (side or self.side) / max(shape[:2])
        return tuple(max(round(n * factor / unit), 1) * unit for n in shape[:2])

    def grid(
        self, shape: tuple[int, ...], side: int | None, most: int | None = None
    ) -> tuple[int, ...]:
        """The rows and columns of the feature map."""
        sides = (-(-n // self.sizes.get("patch", 32)) for n in self.seen(shape, side))
        return tuple(min(n, most or n) for n in sides)
