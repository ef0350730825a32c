"""Tables in plain text, for a person to read."""

import shutil
import sys
from collections.abc import Sequence

from widecaps_jax import text

_GAP = "  "


def table(rows: Sequence[Sequence[object]], labels: int = 1) -> str:
    """The first `labels` columns are aligned left, and the others right.

    A table that is wider than the terminal goes on underneath, beside its labels again.
    """
    columns = []
    for i, column in enumerate(zip(*rows, strict=True)):
        cells = [text.one_line(str(cell)) for cell in column]
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if i < labels else cell.rjust(width) for cell in cells])

    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    blocks = [columns[: labels + 1]]
    for cells in columns[labels + 1 :]:
        if len(_GAP.join(column[0] for column in [*blocks[-1], cells])) > room:
            blocks.append(columns[:labels])
        blocks[-1].append(cells)
    return "\n".join(
        "".join(f"{_GAP.join(line).rstrip()}\n" for line in zip(*block, strict=True))
        for block in blocks
    )
