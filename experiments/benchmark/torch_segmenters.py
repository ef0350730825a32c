"""SegCaps and 3D-UCaps in PyTorch, as functions of our own parameters. Channels come first."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Params = Mapping[str, Any]


def _weight(kernel: Tensor, rank: int) -> Tensor:
    """From a kernel as we store it to `[outputs, inputs, *window]`."""
    window = kernel.reshape(*[len(kernel)] * rank, *kernel.shape[-2:])
    return window.permute(rank + 1, rank, *range(rank))


def _conv(p: Params, x: Tensor, stride: int = 1, dilation: int = 1) -> Tensor:
    rank, reach = x.ndim - 2, dilation * (len(p["kernel"]) - 1)
    convolve = functional.conv2d if rank == 2 else functional.conv3d
    if stride > 1:  # "SAME" has the larger margin at the end.
        x, reach = functional.pad(x, [(reach - 1) // 2, reach // 2] * rank), 0
    return convolve(x, _weight(p["kernel"], rank), p.get("bias"), stride, reach // 2, dilation)


def _up(p: Params, x: Tensor) -> Tensor:
    rank, margin = x.ndim - 2, (len(p["kernel"]) - 2) // 2
    convolve = functional.conv_transpose2d if rank == 2 else functional.conv_transpose3d
    return convolve(x, _weight(p["kernel"], rank).transpose(0, 1), p.get("bias"), 2, margin)


def _length(x: Tensor, axis: int) -> Tensor:
    return (x.square().sum(axis, keepdim=True) + 1e-18).sqrt()


def _routed(votes: Tensor, bias: Tensor, rounds: int, cosine: bool) -> Tensor:
    """From `[batch, children, parents * dim, *space]` to `[batch, parents, dim, *space]`."""
    votes = votes.unflatten(2, bias.shape)
    bias, b = (
        bias.reshape(*bias.shape, *[1] * (votes.ndim - 4)),
        torch.zeros_like(votes[:, :, :, :1]),
    )
    for round_ in range(1, rounds + 1):
        s = (b.softmax(2) * votes).sum(1) + bias
        length = _length(s, 2)
        v = s * (length / (1 + length.square()))
        if round_ < rounds:
            agreement = (votes * (s / length if cosine else v)[:, None]).sum(3, keepdim=True)
            b = b + (agreement / _length(votes, 3) if cosine else agreement)
    return v


def segcaps(params: Params, images: Tensor) -> Tensor:
    """The logits of two classes."""
    layers = (params[f"ConvCapsuleLayer_{i}"] for i in range(8))
    ups = (params[f"ConvCapsuleTransposed_{i}"] for i in range(3))

    def layer(x: Tensor, stride: int = 1, rounds: int = 3, p: Params | None = None) -> Tensor:
        p = p or next(layers)
        votes = _conv(p["votes"], x.flatten(0, 1), stride).unflatten(0, x.shape[:2])
        return _routed(votes, p["router"]["bias"], rounds, False)

    def up(x: Tensor, skip: Tensor) -> Tensor:
        p = next(ups)
        votes = _up(p["votes"], x.flatten(0, 1)).unflatten(0, x.shape[:2])
        return torch.cat([_routed(votes, p["router"]["bias"], 3, False), skip], 1)

    a = _conv(params["conv"], images).relu()[:, None]
    b = layer(layer(a, 2, rounds=1))
    c = layer(layer(b, 2))
    x = layer(up(layer(up(layer(layer(c, 2)), c)), b))
    length = _length(layer(up(x, a), p=params["classes"]), 2)[:, 0]
    return torch.cat([1 - length, length], 1).clamp(min=1e-8).log()


def ucaps(params: Params, images: Tensor) -> Tensor:
    """The logits."""
    blocks = (params[f"Block_{i}"] for i in range(5))
    layers = (params[f"ConvCapsuleLayer_{i}"] for i in range(7))
    ups = (params[f"ConvTransposed_{i}"] for i in range(3))

    def block(p: Params, x: Tensor, dilation: int = 1) -> Tensor:
        x = functional.instance_norm(_conv(p["Conv_0"], x, dilation=dilation))
        return (
            functional.prelu(x, p["PReLU_0"]["negative_slope"][None])
            if "PReLU_0" in p
            else x.tanh()
        )

    def layer(x: Tensor, stride: int = 1, rounds: int = 3) -> Tensor:
        p = next(layers)
        votes = [_conv(p[f"votes{i}"], x[:, i], stride) for i in range(x.shape[1])]
        return _routed(torch.stack(votes, 1), p["router"]["bias"], rounds, True)

    def up(x: Tensor, skip: Tensor) -> Tensor:
        return torch.cat([_up(next(ups), x), skip.flatten(1, 2)], 1)

    third, second, first = (
        next(blocks),
        next(blocks),
        next(blocks),
    )  # Flax names them as it makes them.
    a = layer(block(third, block(second, block(first, images), 2), 2)[:, None], rounds=1)
    b = layer(layer(a, 2))
    c = layer(layer(b, 2))
    x = block(next(blocks), up(layer(layer(c, 2)).flatten(1, 2), c))
    return _conv(params["classifier"], up(block(next(blocks), up(x, b)), a))
