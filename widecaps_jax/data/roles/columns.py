"""The account of which columns of a listing have a role so far."""

import functools
import itertools
import re

import numpy as np

from widecaps_jax.data import cells, naming
from widecaps_jax.data.listing import TABLE, Column, Encoded, Listing, title_for
from widecaps_jax.data.options import ReadOptions

_FEWEST_PACKED = 16


def _holds_examples(column: Column) -> bool:
    if isinstance(column, Encoded):
        return True
    if isinstance(column, np.ndarray):
        return column.ndim > 1 and column[0:1].size > 1
    first = column[0].as_py() if len(column) else None
    if isinstance(first, str):
        values = cells.unpacked(first)
        return len(values) >= _FEWEST_PACKED and all(map(cells.NUMBER.fullmatch, values))
    return isinstance(first, list) and bool(first) and not isinstance(first[0], str | dict)


class Columns:
    """`free` have no role yet. `whole` are those in which a cell holds many values, or a file."""

    def __init__(self, listing: Listing, options: ReadOptions) -> None:
        self.listing, self.options = listing, options
        self._free = dict.fromkeys(title for title in listing.titles if title not in listing.keys)
        self._inputs: set[str] = set()

    @property
    def free(self) -> list[str]:
        return list(self._free)

    @functools.cached_property
    def whole(self) -> list[str]:
        return [t for t in self.listing.titles if _holds_examples(self.listing.first(t))]

    @property
    def described(self) -> list[str]:
        """Those that are kept with each example, as text."""
        others = {*self.whole, *self._inputs, TABLE}
        return [title for title in self.listing.titles if title not in others]

    def take(self, *titles: str, as_input: bool = False) -> None:
        self._inputs.update(titles if as_input else ())
        for title in titles:
            self._free.pop(title, None)

    def called(self, names: tuple[str, ...], among: list[str] | None = None) -> list[str]:
        """By convention. An array's name may begin with that of its data set."""
        find = naming.called_last if self.listing.defined.get("are_arrays") else naming.called
        return find(self.free if among is None else among, names)

    @functools.cached_property
    def labels(self) -> list[str]:
        """The columns that the user names as the target."""
        names = self.options.label_column
        names = (",".join(names),) if names and ",".join(names) in self.listing.titles else names
        if names and re.fullmatch(r"folder(s|\d+)", names[0]):
            return list(names)
        return [self.listing.find(name, "label_column") for name in names]

    @functools.cached_property
    def spoken_for(self) -> set[str]:
        """Those that the user or a convention gives to another role than the input."""
        options, titles = self.options, self.listing.titles
        split = options.split_column and self.listing.find(options.split_column, "split_column")
        named = [split, options.group_by and title_for(options.group_by, titles)]
        conventions = (naming.SPLITS, naming.GROUPS, naming.INDEXES)
        usual = itertools.chain.from_iterable(naming.called(titles, x) for x in conventions)
        return {*filter(None, named), *usual}
