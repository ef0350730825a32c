"""The errors that the command line reports without a traceback."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any

__all__ = ["DivergedError", "Interrupted", "UserError"]


class UserError(ValueError):
    """Bad input. The message names the cause and the remedy.

    Attributes:
        options: If it is a question about data: for each answer, the keywords of `load_dataset`.
    """

    exit_status = 2

    def __init__(self, *message: object) -> None:
        super().__init__(*message)
        self.options: list[dict[str, Any]] = []


class DivergedError(FloatingPointError):
    """Training met a loss or gradient that is not finite."""

    exit_status = 3


class HostLostError(RuntimeError):
    """Another process of a run on several hosts is gone."""

    exit_status = 1


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, after a checkpoint was saved. Exit status 128 + the signal."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def listed(names: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return separator.join(texts[:most]) + more


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Only what looks like a slip of the fingers: no hint is better than a wrong one."""
    by_spelling = {other.lower(): other for other in known}
    found = difflib.get_close_matches(name.lower(), by_spelling, n=1, cutoff=0.75)
    return by_spelling[found[0]] if found else None


def unknown(kind: str, name: str, hint: str | None, advice: str = "") -> UserError:
    return UserError(
        f"Unknown {kind} {name!r}.{f' Did you mean {hint!r}?' if hint else ''}{advice}"
    )


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    """An error for a name that is not in `known`, with the nearest match."""
    known = sorted(known)
    choices = f" Choose from: {', '.join(known) or '(there are none)'}." if len(known) <= 20 else ""
    return unknown(kind, name, nearest(name, known), choices)


@contextlib.contextmanager
def memory_explained() -> Iterator[None]:
    """Turns running out of memory, on a device or the host, into advice."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        said = re.search("RESOURCE_EXHAUSTED|[Oo]ut of memory", str(error))
        if not said and not isinstance(error, MemoryError):
            raise
        cause = str(error).partition("\n")[0][:200]
        raise UserError(
            f"Out of memory ({cause}). Set train.remat=True, "
            "or in a new --workdir raise train.accumulation_steps or lower train.batch_size."
        ) from error
