"""A pretrained backbone's files, on the Hugging Face Hub or in a folder. None is a pickle."""

import contextlib
import functools
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from widecaps_jax import errors, plugins
from widecaps_jax.log import log
from widecaps_jax.models.hub import dinov2, resnet
from widecaps_jax.models.hub.layout import Layout

_CONFIG, _PREPROCESSOR, _WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
_KNOWN = "hf:timm/resnet18.a1_in1k, hf:timm/resnet50.a1_in1k or hf:facebook/dinov2-small"
_FAMILIES = {"resnet": resnet, "dinov2": dinov2}
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def _downloaded(spec: str, name: str) -> Path | None:
    """None if the model has no such file. A file that is cached needs no network."""
    import huggingface_hub as hub

    repo = spec.removeprefix(plugins.HUB)
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repo):
        raise errors.UserError(f"model.backbone={spec} must be hf:OWNER/NAME, such as {_KNOWN}.")
    try:
        if cached := hub.try_to_load_from_cache(repo, name):
            return Path(cached) if isinstance(cached, str) else None
        with contextlib.suppress(hub.errors.EntryNotFoundError):
            # The download would try an absent network again and again.
            size = hub.get_hf_file_metadata(hub.hf_hub_url(repo, name), timeout=10).size
            if name == _WEIGHTS:
                log.info("Downloading %s (%.0f MB).", spec, (size or 0) / 1e6)
        return Path(hub.hf_hub_download(repo, name))
    except Exception as error:  # Its HTTP library, and so the types, change between releases.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status == 404 and isinstance(error, hub.errors.EntryNotFoundError):
            return None
        if status in (400, 401, 403, 404) or isinstance(error, hub.errors.HFValidationError):
            raise errors.UserError(
                f"The Hugging Face Hub has no model {repo!r} that is open to you. Check the name, "
                f"or set $HF_TOKEN if it is private. These work: {_KNOWN}."
            ) from error
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise errors.UserError(
            f"{spec} is not in Hugging Face's cache, and cannot be downloaded ({cause}). Run this "
            f"once with a network and without $HF_HUB_OFFLINE, or copy its {_CONFIG} and "
            f"{_WEIGHTS} into a folder and set model.backbone=FOLDER."
        ) from error


def _file(spec: str, name: str) -> Path | None:
    if spec.startswith(plugins.HUB):
        return _downloaded(spec, name)
    if not (folder := Path(spec).expanduser()).is_dir():
        raise errors.UserError(
            f"model.backbone: {spec} is not a folder. Give one that holds {_CONFIG} and "
            f"{_WEIGHTS}, or residual, or file.py:name, or hf:OWNER/NAME, such as {_KNOWN}."
        )
    return folder / name if (folder / name).exists() else None


def _required(spec: str, name: str) -> Path:
    if (path := _file(spec, name)) is None:
        raise errors.UserError(
            f"The backbone {spec} has no {name}. It needs {_CONFIG} and {_WEIGHTS}; weights in a "
            "pickle (.bin or .pth) are never read."
        )
    return path


@contextlib.contextmanager
def _faults_explained(spec: str) -> Iterator[None]:
    try:
        yield
    except errors.UserError:
        raise
    except NotImplementedError as error:
        raise errors.UserError(
            f"The backbone {spec} cannot be used: {error}. timm's plain ResNets and transformers' "
            f"DINOv2 can, such as {_KNOWN}."
        ) from error
    except Exception as error:  # A stranger's files can fail in any way.
        raise errors.UserError(
            f"The files of the backbone {spec} are damaged, or do not belong together "
            f"({type(error).__name__}: {error}). Fetch them again."
        ) from error


def _family(config: dict[str, Any]) -> str:
    if config.get("model_type") == "dinov2":
        return "dinov2"
    if re.fullmatch(r"resnet\d+", str(config.get("architecture"))):
        return "resnet"
    kind = config.get("architecture") or f"transformers' {config.get('model_type')}"
    raise NotImplementedError(f"its {_CONFIG} describes {kind}")


def _preprocessing(spec: str, family: str, config: dict[str, Any]) -> tuple[int, Any, Any]:
    """The side, mean and deviation. Where the files are silent, both families have ImageNet's."""
    if family == "resnet":
        given = _IMAGENET | config.get("pretrained_cfg", {})
        return given.get("input_size", [224])[-1], given["mean"], given["std"]
    given = json.loads(path.read_bytes()) if (path := _file(spec, _PREPROCESSOR)) else {}
    cropped = given.get("crop_size") if given.get("do_center_crop", True) else None
    side = cropped or given.get("size") or min(config["image_size"], 224)
    if isinstance(side, dict):
        side = side.get("height") or side["shortest_edge"]
    mean, std = (given.get(f"image_{key}", usual) for key, usual in _IMAGENET.items())
    mean, std = (mean, std) if given.get("do_normalize", True) else (0, 1)
    white = 255 * given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 255
    return int(side), np.divide(mean, round(white, 6)), np.divide(std, round(white, 6))


@functools.cache
def _digest(path: Path, *_changes: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def describe(spec: str) -> Layout:
    """Downloads what is not cached, the weights last."""
    with _faults_explained(spec):
        config = json.loads(_required(spec, _CONFIG).read_bytes())
        family = _family(config)
        side, *statistics = _preprocessing(spec, family, config)
        mean, std = (np.broadcast_to(np.float64(x), 3).tolist() for x in statistics)
        if not (side > 0 and min(std) > 0):
            raise ValueError(f"the image size is {side}, and the deviation {std}")
        path = _required(spec, _WEIGHTS)
        with safetensors.safe_open(path, "numpy") as file:
            shapes = {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
        sizes = _FAMILIES[family].sizes_of(config, shapes)
        digest = _digest(path, path.stat().st_ctime_ns, path.stat().st_size)
        return Layout(plugins.portable(spec), digest, family, sizes, int(side), mean, std)


def weights(spec: str, layout: Layout, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """The backbone's variables by dotted path, which must have just these shapes."""
    if describe(spec) != layout:
        raise errors.UserError(
            f"The files of {spec} are not those that model.backbone_layout was made from. Unset "
            "that key, or choose another --workdir."
        )
    with _faults_explained(spec):
        tensors = safetensors.numpy.load_file(_required(spec, _WEIGHTS))
        tensors = {key: x.astype(np.float32, copy=False) for key, x in tensors.items()}
        found = _FAMILIES[layout.family].converted(tensors)
        if odd := {key for key, _ in shapes.items() ^ {(k, x.shape) for k, x in found.items()}}:
            raise NotImplementedError(
                f"its tensors do not fit its {_CONFIG}, at {errors.listed(sorted(odd), 3)}"
            )
        if broken := [key for key, x in tensors.items() if not np.isfinite(x).all()]:
            raise ValueError(f"{broken[0]} is not finite")
        return {key: np.ascontiguousarray(x) for key, x in found.items()}
