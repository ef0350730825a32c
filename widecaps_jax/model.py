"""A trained model, with the tools that work on it."""

from typing import TYPE_CHECKING, Any

import flax.linen as nn
from jax.typing import ArrayLike

from widecaps_jax import files
from widecaps_jax.analysis import diagnosis, examples
from widecaps_jax.runs import loading
from widecaps_jax.runs.model import Predictor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Model(Predictor):
    """A network with its weights, class names and preprocessing. Get one from `widecaps_jax.load`.

    It takes values as they are stored, in the type and units of its training files, and applies the
    run's window itself. The images of a `data.Dataset` have been through it, and are recognised.

    Attributes:
        class_names: The name of each column of `predict`: the classes, or the numbers.
        image_shape: An example's sides and channels. Other images are resized to it. Signals,
            and images with masks, are read in windows of this shape, whatever their size.
        multilabel: Whether an image may have several classes, or none.
        variables: Flax's collections: `params`, `batch_stats`, and any that a module keeps.
        network: The Flax module, which takes normalised images.
        config: The run's resolved config.
        temperature: What the network's logits are divided by to give probabilities: 1 after a
            cross-entropy, and else fitted on validation images. None if the run had none. `predict`
            then gives scores, which rank the classes but are not probabilities.
        steps: How many steps its run has trained for, if that is known.
        warns: Whether `predict` warns of images that are unlike the training images.
    """

    def evaluate(
        self, images: ArrayLike, labels: ArrayLike, groups: ArrayLike | None = None
    ) -> dict[str, Any]:
        """What `eval --json` prints. Examples that the model's run has seen are left out.

        Args:
            images: As for `predict`.
            labels: Class names or indices, rows of 0 and 1, numbers, or masks.
            groups: Each example's patient, say. The intervals then allow for them.
        """
        return examples.scores_of_arrays(self, images, labels, groups)

    def explain(self, images: ArrayLike) -> "Figure":
        """What `explain` draws: a row for each example, with the evidence for its answer."""
        from widecaps_jax.analysis import explanation  # Matplotlib is slow to import.

        scaled = self.levels(images)
        return explanation.draw(self, scaled, [f"example {i}" for i in range(len(scaled))], True)

    def export(self, path: files.PathLike, half: bool = False) -> str:
        """Writes `.safetensors`, `.onnx`, or else StableHLO, and says what the file holds.

        Args:
            path: The file. Its extension chooses the format.
            half: Stores a weights file's kernels as float16.
        """
        from widecaps_jax.export import writing  # So are the exporters.

        return writing.write(self, path, half)

    def diagnose(self, images: ArrayLike) -> dict[str, Any]:
        """What `diagnose --json` prints: for each capsule layer, whether it is alive and routes."""
        return diagnosis.of(self, self.levels(images)).summary()


def load(
    workdir: files.PathLike,
    *,
    routing: str | None = None,
    trust_code: bool = False,
    network: nn.Module | None = None,
) -> Model:
    """The model in a run folder, in a `.safetensors` file, or shipped as `"pretrained:NAME"`.

    A run that has parts of the user's own executes its copies of them, and logs which.

    Args:
        workdir: Any of those three. A run gives the weights of its last checkpoint, or its
            best by `train.select_by`.
        routing: A router to use in the place of the stored one, as `file.py:name`.
        trust_code: Lets the model run code that this user has neither run nor trusted before.
        network: The module that was passed to `train_and_evaluate`, if one was.

    Raises:
        UserError: There is no such model, it is damaged, or it needs one of the above.
    """
    return loading.load(Model, workdir, routing=routing, trust_code=trust_code, network=network)
