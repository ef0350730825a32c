"""Capsule networks as scikit-learn estimators, over the same trainer as the command line."""

import contextlib
import tempfile
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from sklearn import base
from sklearn.utils import Tags, multiclass, validation

from widecaps_jax import compiled, errors, plugins, tasks
from widecaps_jax.config import build, load_config, schema, updated, values
from widecaps_jax.data import Dataset, Split, axes
from widecaps_jax.data.roles.labels import names_for
from widecaps_jax.experiment import run
from widecaps_jax.model import load
from widecaps_jax.ops import twins
from widecaps_jax.training import progress


def _sharing(config: ConfigDict) -> contextlib.AbstractContextManager[None]:
    """Fits share their programs, unless they run code of the user's, which may have been edited."""
    flat = values.flatten(config)
    if any(plugins.is_own(flat[key]) for key in schema.PLUGINS):
        return contextlib.nullcontext()
    settings = (twins.in_force(), repr(jax.config.values))
    return compiled.sharing(compiled.lasting(settings))


class _Estimator(base.BaseEstimator):
    def __init__(
        self,
        config: str | ConfigDict = "custom",
        router: str | None = "fm",
        epochs: int | None = None,
        seed: int = 0,
        *,
        learning_rate: float | None = None,
        axes: str | None = None,
        settings: Mapping[str, Any] | None = None,
        verbose: bool = True,
    ) -> None:
        self.config, self.router, self.epochs, self.seed = config, router, epochs, seed
        self.learning_rate, self.axes, self.settings = learning_rate, axes, settings
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _config(self, target: str) -> ConfigDict:
        config = load_config(self.config) if isinstance(self.config, str) else self.config
        changes = {"seed": self.seed, "data.target": target, "train.evaluate_test": False}
        changes |= {"train.checkpoint_every_steps": 2**30}
        changes |= {"train.epochs": self.epochs} if self.epochs is not None else {}
        if self.learning_rate is not None:  # Adam's, beside Muon's, keeps its ratio to it.
            ratio = config.optimizer.adam_learning_rate / config.optimizer.learning_rate
            changes["optimizer.learning_rate"] = self.learning_rate
            changes["optimizer.adam_learning_rate"] = ratio * self.learning_rate
        if self.router not in (None, "fm") or (self.router and not config.model.network):
            changes["model.routing"] = self.router
        changes |= self.settings or {}
        plain = {k: x.item() if isinstance(x, np.generic) else x for k, x in changes.items()}
        config = updated(config, plain)
        # Validation data is held out only if something reads it: a selection, or a temperature.
        loss = build.loss_of(config, build.router_of(config))
        is_read = config.train.select_by or not tasks.find(target)(()).temperature(loss, None)
        is_kept = is_read or "data.validation_fraction" in plain
        return config if is_kept else updated(config, {"data.validation_fraction": 0.0})

    def _train(
        self, x: np.ndarray, labels: np.ndarray, names: list[str], groups: Any, target: str
    ) -> None:
        if groups is not None:
            validation.check_consistent_length(x, groups)
        try:
            # As everywhere in scikit-learn, a row of numbers is not folded into a picture.
            order = self.axes or ("NL" if x.ndim == 2 else axes.of(x, "X"))
        except errors.UserError as error:
            raise errors.UserError(str(error).replace("--config.data.axes=", "axes=")) from None
        config = updated(self._config(target), {"data.axes": order})
        dataset = Dataset(names, Split(x, labels, groups=groups), target=target)
        scratch = tempfile.TemporaryDirectory(prefix="widecaps-")
        with scratch as workdir, plugins.blamed(), progress.shown(self.verbose), _sharing(config):
            run.train(config, workdir, dataset)
            self.model_ = load(workdir)
            _ = self.model_.info.table  # It is read now, while the folder exists.
        self._stored_shape = x.shape[1:]

    def _outputs(self, x: ArrayLike) -> np.ndarray:
        validation.check_is_fitted(self, "model_")
        given = validation.validate_data(self, x, reset=False, allow_nd=True, dtype="numeric")
        if given.shape[1:] != self._stored_shape:
            raise errors.UserError(
                f"X has examples of {given.shape[1:]}, but was fitted on {self._stored_shape}."
            )
        return self.model_.predict(given)


class CapsuleClassifier(base.ClassifierMixin, _Estimator):
    """Gives each signal, image or volume a class.

    `X` is any numeric array of examples, with or without an axis of channels. A row of numbers is a
    signal, unless `axes` says otherwise. Nothing is left on disk.

    Args:
        config: A packaged config's name, a file, or a `ConfigDict`.
        router: A built-in router's name, or `file.py:name`. A config that names a whole network
            keeps its own router, unless this is another than the default. None keeps any config's.
        epochs: None keeps the config's, which for `custom` depends on the number of examples.
        seed: Seeds the weights, the order of the examples and their augmentation.
        learning_rate: None keeps the config's.
        axes: Those of `X`, such as `"NCL"` or `"NDHW"`, where its shape leaves doubt.
        settings: Any other config keys, such as `{"augment.flip": True}`.
        verbose: Whether a terminal or a notebook shows a progress bar.

    Attributes:
        classes_: The label of each column of `predict_proba`.
        model_: The trained `Model`, for its capsules, explanations and exports.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups`, such as patients, stay whole if examples are held out for validation."""
        x, y = validation.validate_data(self, X, y, allow_nd=True, dtype="numeric")
        multiclass.check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise errors.UserError("y has only one class, and at least two are needed.")
        self._train(x, labels, list(map(str, classes)), groups, "class")
        self.classes_ = classes
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """`[examples, classes]`."""
        return self._outputs(X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest label of each example."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


class CapsuleRegressor(base.RegressorMixin, _Estimator):
    """Gives each example one number, or several. Its arguments are those of `CapsuleClassifier`.

    Attributes:
        model_: The trained `Model`.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`y` is `[examples]` or `[examples, numbers]`, on any scale."""
        x, y = validation.validate_data(
            self, X, y, allow_nd=True, dtype="numeric", multi_output=True, y_numeric=True
        )
        labels = np.asarray(y, float).reshape(len(x), -1)
        self._train(x, labels, names_for(labels.shape[1], []), groups, "number")
        self._label_shape = np.shape(y)[1:]
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """In the shape and the units of `y`."""
        return self._outputs(X).reshape(-1, *self._label_shape)
