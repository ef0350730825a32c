"""Which files of the networks, layers, routers and losses the user has changed.

`library.json` has each file's hash as we publish it, so an upgrade changes none and an edit does.
`python -m widecaps_jax.runs.library_edits` writes it anew.
"""

import json
from pathlib import Path

from widecaps_jax import plugins

KEY = "library"  # Among a run's code. These files are compared, and never run.
_PACKAGE = Path(__file__).parents[1]
_PUBLISHED = Path(__file__).with_name("library.json")
_GLOBS = ("models/**/*.py", "layers/*.py", "routing/*.py", "ops/*.py", "losses.py")


def _sources() -> plugins.Code:
    paths = sorted(path for glob in _GLOBS for path in _PACKAGE.glob(glob))
    names = (path.relative_to(_PACKAGE).as_posix() for path in paths)
    # Editors and notebooks keep hidden copies beside a file.
    kept = (name for name in names if "/." not in name)
    return plugins.Code(_PACKAGE, {name: (_PACKAGE / name).read_bytes() for name in kept})


def found() -> dict[str, plugins.Code]:
    """The changed and the added files, under `KEY`. Empty if there are none."""
    code, published = _sources(), json.loads(_PUBLISHED.read_bytes())
    names = (name for name, sha in code.hashes.items() if published.get(name) != sha)
    edited = {name: code.files[name] for name in names}
    return {KEY: code._replace(files=edited)} if edited else {}


if __name__ == "__main__":
    _PUBLISHED.write_text(json.dumps(_sources().hashes, indent=0) + "\n")
