"""What the headers and label cells of a table mean."""

import re
import unicodedata
from collections.abc import Sequence

# Headers, as `column_name` spells them.
_LABEL_COLUMNS = ("label", "labels", "class", "classname", "category", "target", "classid", "y")
INDEX_COLUMNS = ("", "id", "index", "unnamed0")


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.lower())


def label_column(names: Sequence[str]) -> int | None:
    return next((names.index(name) for name in _LABEL_COLUMNS if name in names), None)


def label_text(cell: str) -> str | None:
    """None for a cell that marks a missing value. A spreadsheet's 3.0 or 3E+00 is the class 3."""
    plain = unicodedata.normalize("NFKC", cell).lower()
    if re.fullmatch(r"|n/a|nan|-?inf|null|#[a-z/0]+[!?]|#n/a", plain):
        return None
    if re.fullmatch(r"-?\d+([.,]0+|(\.\d+)?e[+-]\d\d)", plain):
        return f"{float(plain.replace(',', '.')):.15g}"
    return plain if plain.isdecimal() else cell
