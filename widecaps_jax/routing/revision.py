"""A stored model computes as it was trained to, where the layers' defaults have since changed.

In the first revision, `em` had three rounds, and a window's padding counted among its children.
"""

from contextlib import AbstractContextManager

import jax

LATEST = 2
_revision = jax.make_user_context(default_value=LATEST)  # Part of jit's cache key.


def of(number: int) -> AbstractContextManager[object]:
    return _revision(number)


def is_first() -> bool:
    return _revision.value == 1
