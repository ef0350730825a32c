"""One file per format, and the choice between them by content."""

from pathlib import Path
from types import ModuleType

from widecaps_jax import errors
from widecaps_jax.data.readers import base, cifar, idx, matlab, npz, parquet
from widecaps_jax.data.source import Source, natural_key

_BINARY = (idx, parquet, matlab, npz, cifar)


def read(path: Path, options: base.ReadOptions) -> tuple[str, base.Found]:
    source = Source(path)
    for r in _BINARY:
        if ps := [p for p, h in source.heads.items() if r.matches(h)]:
            return r.NAME, r.read(source, ps, options)
