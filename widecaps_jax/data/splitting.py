"""Seeded choices of rows that keep the classes' shares, and keep groups whole.

Labels are indices `[N]`, 0 and 1 in `[N, classes]`, numbers or masks, as in a `Split`.
"""

import fractions
import warnings

import numpy as np

_MOST_GROUPS = 1000  # More are bundled at random, since scikit-learn places them one by one.


def strata(labels: np.ndarray) -> np.ndarray:
    """Each image's class. Of several, or of a mask's, the rarest; images with none make one more.

    Numbers are divided into up to ten ranges, of ten examples or more.
    """
    if labels.dtype.kind == "f":
        ranges = np.clip(len(labels) // 10, 1, 10)
        return np.argsort(np.argsort(labels[:, 0], kind="stable")) * ranges // len(labels)
    if labels.dtype == object:
        present = [np.bincount(mask.ravel() + 1)[1:] > 0 for mask in labels]
        width = max(map(len, present))
        labels = np.array([np.pad(own, (0, width - len(own))) for own in present])
        # A class that few masks have would be held out too often.
        labels &= labels.sum(0) >= 5
    if labels.ndim == 1:
        return labels
    rarest = np.where(labels, labels.sum(0), len(labels) + 1).argmin(1)
    return np.where(labels.any(1), rarest, labels.shape[1])


def counts(labels: np.ndarray, classes: int) -> np.ndarray:
    """How many images have each class."""
    return labels.sum(0) if labels.ndim == 2 else np.bincount(labels, minlength=classes)


def having(labels: np.ndarray, label: int) -> np.ndarray:
    """The rows that have this class."""
    return np.flatnonzero(labels[:, label] if labels.ndim == 2 else labels == label)


def _ranks(kinds: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in a shuffle of its kind, and the number of that kind."""
    order = np.random.default_rng(seed).permutation(len(kinds))
    order = order[np.argsort(kinds[order], kind="stable")]
    sizes, ranks = np.bincount(kinds), np.empty(len(kinds), int)
    ranks[order] = np.arange(len(kinds)) - (np.cumsum(sizes) - sizes)[kinds[order]]
    return ranks, sizes[kinds]


def folds(labels: np.ndarray, count: int, seed: int, groups: np.ndarray | None) -> np.ndarray:
    """Each row's fold. There must be `count` rows, or groups, at least."""
    from sklearn import model_selection  # It is slow to import.

    kinds, rng = strata(labels), np.random.default_rng(seed)
    kinds = kinds if np.bincount(kinds).max() >= count else np.zeros_like(kinds)
    if groups is None:
        state = int(rng.integers(2**32))
        splitter = model_selection.StratifiedKFold(count, shuffle=True, random_state=state)
    else:
        names, index = np.unique(groups, return_inverse=True)
        groups = rng.permutation(len(names))[index] % _MOST_GROUPS
        splitter = model_selection.StratifiedGroupKFold(count)
    found = np.empty(len(kinds), int)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        for fold, (_, rows) in enumerate(splitter.split(kinds, kinds, groups)):
            found[rows] = fold
    return found


def group_folds(labels: np.ndarray, count: int, seed: int, groups: np.ndarray) -> np.ndarray:
    """Each row's fold. Every group, in a seeded order, joins the fold with least of its classes.

    scikit-learn's `StratifiedGroupKFold` sorts the groups, and so gives groups of unequal sizes the
    same folds whatever the seed.
    """
    import scipy.sparse

    kinds, rng = strata(labels), np.random.default_rng(seed)
    names, index = np.unique(groups, return_inverse=True)
    shares = scipy.sparse.csr_array((1 / np.bincount(kinds)[kinds], (index, kinds)))
    sizes, weights = np.bincount(index), shares.max(1).toarray().ravel()
    held, rows, place = np.zeros((count, shares.shape[1])), np.zeros(count), np.empty_like(sizes)
    # Large groups tend to come first, since they are the hardest to balance.
    for group in np.argsort(-weights * rng.uniform(0.25, 1, len(names))):
        own = slice(*shares.indptr[group : group + 2])
        kind, share = shares.indices[own], shares.data[own]
        place[group] = fold = np.lexsort((rows, held[:, kind] @ share))[0]
        held[fold, kind] += share
        rows[fold] += sizes[group]
    return place[index]


def _held_groups(labels: np.ndarray, fraction: float, seed: int, groups: np.ndarray) -> np.ndarray:
    """Some of the folds: those that have the most classes, and then the nearest size."""
    kinds, (names, groups) = strata(labels), np.unique(groups, return_inverse=True)
    if len(names) < 2:
        return np.zeros(len(kinds), bool)
    share = fractions.Fraction(fraction).limit_denominator(int(min(max(20, 1 / fraction), 100)))
    count = min(share.denominator if 0 < share < 1 else 100, len(names))
    taken, fold = min(max(round(fraction * count), 1), count - 1), folds(kinds, count, seed, groups)

    def starting_at(first: int) -> np.ndarray:
        held = (fold - first) % count < taken
        for kind in np.setdiff1d(kinds, kinds[~held]):
            held[groups == groups[kinds == kind][0]] = False
        return held

    return max(
        map(starting_at, np.random.default_rng(seed).permutation(count)),
        key=lambda held: (len(np.unique(kinds[held])), -round(2 * abs(held.mean() / fraction - 1))),
    )


def held_out(
    labels: np.ndarray, fraction: float, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """Marks this share of every class. A class always keeps one image, or group, unmarked."""
    if groups is not None:
        return _held_groups(labels, fraction, seed, groups)
    ranks, sizes = _ranks(strata(labels), seed)
    return ranks < np.minimum(np.maximum(np.round(fraction * sizes), 1), sizes - 1)


def subset(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Rows with the classes' shares, and one of each if there is room. Larger subsets hold them."""
    ranks, sizes = _ranks(strata(labels), seed)
    due = np.where(ranks, (ranks + 0.5) / sizes, -sizes)
    ties = np.random.default_rng(seed).permutation(len(labels))
    return np.sort(np.lexsort((ties, due))[:count])


def shots(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` rows of each class. With several labels an image, at least so many."""
    if labels.ndim == 1:
        return np.flatnonzero(_ranks(labels, seed)[0] < count)
    order = np.random.default_rng(seed).permutation(len(labels))
    multi_hot = np.column_stack([labels, ~labels.any(1)]).astype(bool)[order]
    kept = np.zeros(len(labels), bool)
    for column in multi_hot.T[np.argsort(multi_hot.sum(0), kind="stable")]:
        kept[np.flatnonzero(column & ~kept)[: max(count - column[kept].sum(), 0)]] = True
    return np.sort(order[kept])
