"""Finds the line of a user's code at which an error arose."""

import contextlib
import linecache
import traceback
from collections.abc import Iterator

from widecaps_jax import errors

own_files: set[str] = set()  # Those that the resolver has imported.


def where(error: BaseException) -> str:
    """The innermost such line, as ` at FILE, line N (TEXT)`; empty if there is none."""
    places = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno or 1))
    for file, line in reversed(places):
        if file in own_files:
            linecache.checkcache(file)
            return f" at {file}, line {line} (`{linecache.getline(file, line).strip()}`)"
    return ""


@contextlib.contextmanager
def blamed() -> Iterator[None]:
    """Turns an error that came through a user's part into a `UserError` with its place."""
    try:
        yield
    except (errors.UserError, errors.DivergedError):
        raise
    except Exception as error:
        if place := where(error):
            message = f"Your code failed{place}: {type(error).__name__}: {error}"
            raise errors.UserError(message) from error
        raise
