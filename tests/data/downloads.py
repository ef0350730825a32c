"""Builds a made-up download, remembers the truth about each image, and checks a reading by it."""

import re
import shlex

import numpy as np
from PIL import Image

from tests.data import writers as w
from widecaps_jax import UserError
from widecaps_jax.config.values import parse_value
from widecaps_jax.data import load_dataset
from widecaps_jax.data.options import ReadOptions

SIDE = 8


class Download:
    """Each image shows its own number, in bits of black and white, so a turn or a swap shows."""

    def __init__(self, root):
        self.root, self.truth, self._count = root, {}, 0

    def pixels(self, label=None, split=None):
        """With no label, the image must not become an example."""
        self._count += 1
        if label is not None:
            self.truth[self._count] = (str(label), split)
        return 255 * np.unpackbits(np.array([self._count], "<u8").view("u1")).reshape(SIDE, SIDE)

    def stack(self, labels, split=None):
        return np.stack([self.pixels(label, split) for label in labels])

    def image(self, name, label=None, split=None):
        """A PNG, whatever the name says."""
        w.put(self.root / name, w.encoded(Image.fromarray(self.pixels(label, split))))
        return name.rpartition("/")[2]

    def images(self, pattern, labels, split=None, each=4):
        """`pattern` has `{label}` and `{i}`, which counts through all of them."""
        rows = [(label, i) for i, label in enumerate(list(labels) * each)]
        return [(self.image(pattern.format(label=x, i=i), x, split), x) for x, i in rows]

    def table(self, name, rows, separator=","):
        text = "".join(separator.join(map(str, row)) + "\n" for row in rows)
        return w.put(self.root / name, text.encode())

    def questions(self, path=None, **keywords):
        """How many must be answered to read it rightly."""
        for dataset, count in readings(path or self.root, **keywords):
            try:
                self.check(dataset)
                return count
            except (AssertionError, TypeError):
                assert count, "It is misread without a question."
        raise AssertionError(f"No answer reads it: {refusal(path or self.root, **keywords)}")

    def check(self, dataset):
        found = []
        for name, split in dataset.splits.items():
            for image, label in zip(np.asarray(split.images), split.labels, strict=True):
                number = int(np.packbits(image[..., 0] > 127).view("<u8")[0])
                expected = self.truth.get(number, (None, None))
                assert (dataset.class_names[label], expected[1] and name) == expected
                found.append(number)
        assert sorted(found) == sorted(self.truth)


def advice(error):
    """The keywords of each choice, which must be those that its printed flags give."""
    printed = re.findall(r"\(\d+\) (--config\..*?) for ", str(error))
    for text, option in zip(printed, error.options, strict=False):
        flags = (flag.removeprefix("--config.").split("=", 1) for flag in shlex.split(text))
        parsed = {key.removeprefix("data."): parse_value(key, value) for key, value in flags}
        parsed, own = ({k: x for k, x in y.items() if k != "window"} for y in (parsed, option))
        assert ReadOptions.of(**parsed) == ReadOptions.of(**own)
    return error.options


def readings(path, depth=4, **keywords):
    """The data set after every sequence of answers, with how many it took."""
    try:
        yield load_dataset(path, **keywords), 0
    except UserError as error:
        for option in advice(error) if depth else ():
            assert keywords | option != keywords, f"Asked again: {error}"
            for dataset, count in readings(path, depth - 1, **keywords | option):
                yield dataset, count + 1


def refusal(path, **keywords):
    try:
        dataset = load_dataset(path, **keywords)
    except UserError as error:
        return error
    raise AssertionError(f"Read as {dataset.format}, with the classes {dataset.class_names}.")
