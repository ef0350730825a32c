"""Self-contained HTML pages, from the Jinja templates beside this file. Every value is escaped."""

import base64
import io

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from widecaps_jax import plots, units
from widecaps_jax.data import preview


def _address(picture: Figure | bytes | np.ndarray) -> str:
    """A plot, a PNG, or a scaled example, as what goes in `src`."""
    if isinstance(picture, Figure | bytes):
        png = picture if isinstance(picture, bytes) else plots.png(picture)
    else:
        content = io.BytesIO()
        Image.fromarray(preview.viewable(picture)).save(content, "png")
        png = content.getvalue()
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("widecaps_jax.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        address=_address,
        duration=units.duration,
        shown=format,  # `0.5 | shown(".0%")`
    )
    return environment.get_template(template).render(values)
