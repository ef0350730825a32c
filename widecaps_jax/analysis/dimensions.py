"""What each number of a class capsule's pose means: Figure 4 of Sabour et al. (2017)."""

import numpy as np
from matplotlib.figure import Figure

from widecaps_jax import plots
from widecaps_jax.data import preview
from widecaps_jax.data.scale import as_scaled
from widecaps_jax.runs.model import Predictor

AMOUNTS = np.linspace(-0.25, 0.25, 11)


def reconstructions(model: Predictor, example: np.ndarray) -> tuple[int, np.ndarray]:
    """The predicted class, and images `[dimensions, amounts, ...]` from its changed poses."""
    model.require_decoder()
    classes = model.capsules(as_scaled(example[None])).classes
    pose, label = classes.pose[0], int(classes.logit[0].argmax())
    changes = np.eye(pose.shape[-1])[:, None, None] * AMOUNTS[:, None, None]
    poses = (pose + changes).reshape(-1, *pose.shape)
    rebuilt = np.asarray(model.decode(poses, np.full(len(poses), label)))
    return label, 255 * rebuilt.clip(0, 1).reshape(-1, len(AMOUNTS), *rebuilt.shape[1:])


@plots.styled
def draw(model: Predictor, example: np.ndarray) -> Figure:
    """A row for each dimension, and a column for each amount that is added to it."""
    label, rebuilt = reconstructions(model, example)
    sheet = np.vstack([np.hstack(list(map(preview.viewable, row))) for row in rebuilt])
    rows, columns = rebuilt.shape[:2]
    width = 0.5 * columns
    figure = Figure(
        figsize=(width + 0.7, width * len(sheet) / sheet.shape[1] + 0.9), layout="constrained"
    )
    axis = figure.subplots()
    axis.imshow(
        sheet,
        "gray",
        vmin=0,
        vmax=255,
        extent=(-0.5, columns - 0.5, rows + 0.5, 0.5),
        aspect="auto",
    )
    axis.set_xticks(
        range(columns), [f"{amount:+.2f}" if round(amount, 6) else "0" for amount in AMOUNTS]
    )
    axis.set(
        yticks=range(1, rows + 1), xlabel="added to the dimension", ylabel="dimension of the pose"
    )
    axis.set_title(f"The capsule of {plots.short(model.class_names[label])}")
    return figure
