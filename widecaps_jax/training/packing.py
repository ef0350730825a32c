"""Hundreds of small arrays as a few large ones, since a GPU launches kernels for each array."""

import collections
import itertools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util

Path = tuple[str, ...]
Treatment = Callable[[Path, Any], tuple[Hashable, bool]]


def pays() -> bool:
    """On a CPU it would only take longer to compile."""
    return jax.default_backend() != "cpu"


class Packing:
    """Joins the arrays of a nested dictionary that `treatment(path, array)` gives the same label.

    The treatment also says whether an array's shape counts. Such arrays are stacked with those of
    the same shape, and the others are laid end to end. A group stands at the path of its first
    member, and is a matrix if that is one. So whatever chooses by path and rank treats the group as
    it would each member.
    """

    def __init__(self, like: Any, treatment: Treatment | None = None) -> None:
        self._like = traverse_util.flatten_dict(like)
        groups = collections.defaultdict(list)
        for path, x in self._like.items():
            label, shaped = treatment(path, x) if treatment else (None, False)
            groups[label, x.dtype, x.shape if shaped else None].append(path)
        self._groups = {paths[0]: paths for paths in groups.values()}
        self._stacked = {paths[0] for key, paths in groups.items() if key[-1] is not None}

    def pack(self, tree: Any) -> Any:
        """Packs every dictionary in `tree` that mirrors ours, as an optimizer's moments do."""
        return _map_mirrors(self._pack, tree, set(self._like))

    def unpack(self, tree: Any) -> Any:
        return _map_mirrors(self._unpack, tree, set(self._groups))

    def _pack(self, flat: dict[Path, Any]) -> dict[Path, Any]:
        packed = {}
        for first, paths in self._groups.items():
            members = [flat[path] for path in paths]
            if not isinstance(members[0], jax.Array):  # Optax's mark for what it leaves out.
                packed[first] = members[0]
            elif first in self._stacked:
                packed[first] = jnp.stack(members)
            else:
                joined = jnp.concatenate([x.ravel() for x in members])
                packed[first] = joined[None] if members[0].ndim > 1 else joined
        return packed

    def _unpack(self, packed: dict[Path, Any]) -> dict[Path, Any]:
        flat: dict[Path, Any] = {}
        for first, paths in self._groups.items():
            group, likes = packed[first], [self._like[path] for path in paths]
            if not isinstance(group, jax.Array):
                flat |= dict.fromkeys(paths, group)
                continue
            ends = itertools.accumulate(like.size for like in likes)
            for path, like, end in zip(paths, likes, ends, strict=True):
                flat[path] = group.ravel()[end - like.size : end].reshape(like.shape)
        return flat


def _map_mirrors(function: Callable[[Any], Any], tree: Any, paths: set[Path]) -> Any:
    if not paths:
        return tree

    def mirrors(node: Any) -> bool:
        return isinstance(node, dict) and traverse_util.flatten_dict(node).keys() == paths

    def mapped(node: Any) -> Any:
        if not mirrors(node):
            return node
        return traverse_util.unflatten_dict(function(traverse_util.flatten_dict(node)))

    return jax.tree.map(mapped, tree, is_leaf=mirrors)
