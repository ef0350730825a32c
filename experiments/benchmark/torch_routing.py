"""PyTorch twins of the votes and the routers. `p` is the layer's parameters, named as ours are."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Weights = dict[str, Any]
Routed = tuple[Tensor, Tensor, Tensor]  # Pose, logit, activation.


def batch_norm(x: Tensor, p: Weights, train: bool) -> Tensor:
    """Over axis 1."""
    return F.batch_norm(x, *(p[name].view(-1) for name in ("mean", "var", "scale", "bias")), train)


def squash(x: Tensor) -> Tensor:
    length = x.norm(dim=-1, keepdim=True)
    return x * (length / (1 + length**2))


def votes_of(pose: Tensor, p: Weights, train: bool, gain: float) -> Tensor:
    votes = torch.einsum("bixy,ijyz->bijxz", pose.unflatten(-1, (4, 4)), p["weights"])
    norm = p["norm"]["norm"]
    gained = {name: gain * norm[name] for name in ("scale", "bias")}
    flat = batch_norm(votes.reshape(-1, 16), norm | gained, train)
    return flat.view(*votes.shape[:3], 16)


def _sum(weights: Tensor, votes: Tensor) -> Tensor:
    return (weights[..., None] * votes).sum(1)


def _agreement(votes: Tensor, poses: Tensor) -> Tensor:
    return (votes * poses[:, None]).sum(-1)


def _active(pose: Tensor, activation: Tensor) -> Routed:
    return pose, (activation + 1e-8).log(), activation


def fm(votes: Tensor, *_: Any) -> Routed:
    u = F.normalize(votes, dim=-1)
    pairs = (u.sum(1).square() - u.square().sum(1)) / (2 * u.shape[1])
    return F.normalize(pairs, dim=-1), pairs.sum(-1), pairs.sum(-1).softmax(-1)


def fm_original(votes: Tensor, *_: Any) -> Routed:
    pose, logit, _activation = fm(votes)
    return pose, 2 * logit, (2 * logit).clamp(max=30).exp()


def dynamic(votes: Tensor, *_: Any, iterations: int = 3) -> Routed:
    pose = total = squash(votes.sum(1) / votes.shape[2])
    for _round in range(iterations - 1):
        pose = squash(_sum(_agreement(votes, total).softmax(-1), votes))
        total = total + pose
    return _active(pose, pose.norm(dim=-1))


def uniform(votes: Tensor, *_: Any) -> Routed:
    return dynamic(votes, iterations=1)


def em(votes: Tensor, pose: Tensor, activation: Tensor, p: Weights, *_: Any) -> Routed:
    assignment = votes.new_full(votes.shape[:3], 1 / votes.shape[2])
    for round_ in (1, 2):
        weights = assignment * activation[..., None]
        mass = weights.sum(1)
        shares = weights / (mass[:, None] + 1e-8)
        mean = _sum(shares, votes)
        errors = (votes - mean[:, None]).square()
        variance = _sum(shares, errors).clamp(min=1e-4)
        log_volume = 0.5 * variance.log().sum(-1)
        score = 0.01 * (1 - 0.95**round_) * (p["beta_a"] - (16 * p["beta_u"] + log_volume) * mass)
        if round_ < 2:
            prior = F.logsigmoid(score) - log_volume
            assignment = (prior[:, None] - _agreement(errors, 0.5 / variance)).softmax(-1)
    return mean, F.logsigmoid(score), score.sigmoid()


def self_routing(votes: Tensor, pose: Tensor, activation: Tensor, p: Weights, *_: Any) -> Routed:
    coupling = (torch.einsum("bid,idj->bij", pose, 16 * p["weights"]) + p["bias"]).softmax(-1)
    weights = coupling * activation[..., None]
    mass = weights.sum(1)
    return _active(_sum(weights, votes) / mass[..., None], mass / mass.sum(-1, keepdim=True))


def inverted_dot(votes: Tensor, pose: Tensor, activation: Tensor, p: Weights, *_: Any) -> Routed:
    parents = F.layer_norm(votes.sum(1) / votes.shape[2], (16,))
    for _round in range(2):
        parents = F.layer_norm(_sum(_agreement(votes, parents / 4).softmax(-1), votes), (16,))
    logit = (parents @ p["readout"]["kernel"])[..., 0]
    return parents, logit, logit.softmax(-1)


def attention(votes: Tensor, pose: Tensor, activation: Tensor, p: Weights, *_: Any) -> Routed:
    total = _sum(_agreement(votes, votes.sum(1) / 4).softmax(-1) + p["bias"], votes)
    length = -(-total.norm(dim=-1)).expm1()
    return _active(length[..., None] * F.normalize(total, dim=-1), length)


def _estimator_layer(x: Tensor, p: Weights, groups: int, train: bool) -> Tensor:
    """All pairs as one grouped convolution."""
    count, taps, inputs, outputs = p["kernels"].shape
    size = math.isqrt(taps)
    kernel = p["kernels"].permute(0, 3, 2, 1).reshape(count * outputs, inputs, size, size)
    return batch_norm(F.conv2d(x, kernel, padding=size // 2, groups=groups), p["norm"], train)


def star(
    votes: Tensor,
    pose: Tensor,
    activation: Tensor,
    p: Weights,
    types: int,
    train: bool,
    noise: bool,
) -> Routed:
    batch, pairs = len(votes), len(p["gates"]["last"])
    votes = votes.view(batch, -1, types, 16).transpose(1, 2)
    x = votes.reshape(batch, -1, 4, 4).contiguous(memory_format=torch.channels_last)
    x = F.leaky_relu(_estimator_layer(x, p["estimators"]["reduce"], types, train))
    x = F.leaky_relu(_estimator_layer(x, p["estimators"]["mix"], pairs, train))
    weights = _estimator_layer(x, p["estimators"]["expand"], pairs, train).sigmoid()
    weights = weights.reshape(batch, types, pairs // types, -1, 16)
    g = p["gates"]
    hidden = F.leaky_relu(
        torch.einsum("bgi,gio->bgo", weights.mean(-1).flatten(1, 2), g["first"]) + g["first_bias"]
    )
    logits = (hidden * g["last"]).sum(-1) + g["last_bias"]
    if noise:
        logits = logits + torch.rand_like(logits).logit(1e-7)
    soft = logits.sigmoid()
    gates = ((logits > 0) + (soft - soft.detach())).view(batch, types, -1)
    total = _sum(gates, weights.sum(3))
    parents = torch.where(
        total > 1e-8, _sum(gates, (weights * votes[:, :, None]).sum(3)) / total.clamp(min=1e-8), 0
    )
    return _active(parents, parents.sigmoid().mean(-1))


ROUTERS = {
    f.__name__: f for f in (fm, fm_original, star, dynamic, uniform, em, inverted_dot, attention)
}
ROUTERS["self"] = self_routing


def capsule_layer(
    name: str,
    pose: Tensor,
    activation: Tensor,
    p: Weights,
    types: int,
    train: bool,
    noise: bool = False,
) -> Routed:
    """From `[batch, children, 16]` poses."""
    gain = pose.shape[1] ** -0.5 if name in ("dynamic", "uniform", "attention") else 1
    return ROUTERS[name](
        votes_of(pose, p["votes"], train, gain),
        pose,
        activation,
        p.get("router"),
        types,
        train,
        noise,
    )
