"""A small, generated set of images with masks: discs and boxes on a cloudy ground."""

import io
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from widecaps_jax import files

_COUNT, _LABELS = 50, {"0": "background", "1": "disc", "2": "box"}


def _drawn(rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    """Both kinds are equally bright, so only their outlines tell them apart."""
    size = tuple(rng.integers(64, 81, 2).tolist())
    mask = Image.new("L", size)
    for left, top in np.ndindex(2, 2):
        side, kind = rng.integers(12, 22), int(rng.integers(1, 3))
        corner = np.array([left, top]) * 32 + rng.integers(1, 32 - side, 2)
        draw = ImageDraw.Draw(mask).ellipse if kind == 1 else ImageDraw.Draw(mask).rectangle
        draw([*corner, *(corner + side)], kind)
    clouds = Image.fromarray(rng.random((6, 6), np.float32)).resize(mask.size)
    pixels = (
        40 + 80 * np.asarray(clouds) + 80 * (np.asarray(mask) > 0) + rng.normal(0, 12, size[::-1])
    )
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), mask


def written(folder: Path) -> Path:
    """The folder, with `images/`, `masks/` and the classes' names."""
    if not (folder / "dataset.json").exists():
        rng = np.random.default_rng(0)
        for i in range(_COUNT):
            for kind, picture in zip(("images", "masks"), _drawn(rng), strict=True):
                picture.save(content := io.BytesIO(), "png")
                files.write_bytes(folder / kind / f"{i:02}.png", content.getvalue())
        files.write_bytes(folder / "dataset.json", json.dumps({"labels": _LABELS}).encode())
    return folder
