"""Rebuilds the bundled sample: the first 600 training and 200 test images of each class.

python -m experiments.make_sample FOLDER_WITH_FASHION_MNIST
"""

import sys

import numpy as np

from widecaps_jax.data import load_dataset, named


def main(path: str) -> None:
    dataset = load_dataset(path)
    arrays = {"class_names": np.array(named.FASHION_CLASSES)}
    for name, count in (("train", 600), ("test", 200)):
        split = dataset.splits[name]
        rows = np.sort(
            np.concatenate([np.flatnonzero(split.labels == c)[:count] for c in range(10)])
        )
        arrays[f"x_{name}"] = split.images[rows]
        arrays[f"y_{name}"] = split.labels[rows].astype(np.uint8)
    np.savez_compressed(named.fetch(named.SAMPLE), allow_pickle=False, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
