"""Orbax checkpoints of flat dictionaries of host arrays, in `checkpoints/<step>/`.

They do not depend on the number of devices or hosts. Only the first host reads or writes them.
"""

import errno
import shutil
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import PyTree

from widecaps_jax import errors, files
from widecaps_jax.log import log
from widecaps_jax.runs import frozen_backbone

if TYPE_CHECKING:
    import orbax.checkpoint as ocp

Arrays = dict[str, np.ndarray]
_KEPT = 3
_CHECKSUM, _ITEM, _SCRATCH = "checksum", "default", "unfinished"


class DamagedCheckpointError(errors.UserError):
    pass


def flatten(tree: PyTree) -> Arrays:
    """Leaves by their dotted path, such as `variables.params.primary.conv.kernel`."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def unflatten(like: PyTree, arrays: Arrays, prefix: str = "") -> PyTree:
    """The tree shaped as `like`. Orbax does not check shapes, so this does."""
    leaves = []
    for key, expected in flatten(like).items():
        found = arrays.get(prefix + key)
        if found is None or found.shape != expected.shape:
            raise errors.UserError(
                f"The checkpoint does not fit the model: {prefix}{key} should have the shape "
                f"{expected.shape}, but {'is missing' if found is None else f'has {found.shape}'}. "
                "Was config.json or the router's code changed?"
            )
        leaves.append(found)
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def checksum(arrays: Arrays) -> int:
    total = 0
    for key in sorted(arrays):
        total = zlib.crc32(key.encode() + arrays[key].tobytes(), total)
    return total


def _alone() -> "ocp.options.MultiprocessingOptions":
    import orbax.checkpoint as ocp  # Slow to import, and not needed before the first save.

    return ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})


def _write(folder: Path, step: int, arrays: Arrays) -> None:
    """Orbax's manager names a save only once it is whole, and then retires the oldest."""
    import orbax.checkpoint as ocp

    options = ocp.CheckpointManagerOptions(
        preservation_policy=ocp.checkpoint_managers.LatestN(_KEPT),
        todelete_subdir=_SCRATCH,  # Never half deleted in place.
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        multiprocessing_options=_alone(),
        save_root_metadata=False,
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone())
    with ocp.CheckpointManager(folder, options=options, item_handlers=handler) as manager:
        manager.save(step, args=ocp.args.PyTreeSave(arrays), force=True)


def _read(path: Path) -> Arrays:
    """Without the manager, which would look at the other steps too."""
    import orbax.checkpoint as ocp

    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone())
    reader = ocp.Checkpointer(handler, multiprocessing_options=_alone())
    item = path / _ITEM if (path / _ITEM).exists() else path  # Format 1 has no such subfolder.
    return {key: np.asarray(value) for key, value in reader.restore(item).items()}


def _require_room(folder: Path, size: int) -> None:
    """Meets a full disk or quota here, since Orbax's threads would print tracebacks for it."""
    folder.mkdir()
    (folder / "probe").write_bytes(bytes(size + 2**16))
    (folder / "probe").unlink()


class Checkpoints:
    def __init__(self, workdir: Path) -> None:
        self.folder = workdir.absolute() / "checkpoints"

    def steps(self) -> list[int]:
        """Oldest first. A save takes its step's name only once it is whole."""
        return sorted(int(p.name) for p in self.folder.glob("*") if p.name.isdecimal())

    def save(self, step: int, arrays: Arrays) -> None:
        self.folder.mkdir(exist_ok=True)
        arrays = frozen_backbone.left_out(self.folder.parent, arrays)
        scratch = self.folder / _SCRATCH
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            _require_room(scratch, sum(array.nbytes + 1024 for array in arrays.values()))
            _write(self.folder, step, {**arrays, _CHECKSUM: np.array(checksum(arrays), np.uint32)})
            files.sync(*(path for path in (self.folder / str(step)).rglob("*") if path.is_file()))
        except ValueError as error:  # How TensorStore reports a failed write.
            raise OSError(errno.EIO, str(error).split(" [")[0]) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def read(self, step: int) -> Arrays:
        path = self.folder / str(step)
        try:
            arrays = _read(path)
            if arrays.pop(_CHECKSUM) != checksum(arrays):
                raise ValueError("its checksum does not match")
        except PermissionError as error:
            raise errors.UserError(f"The checkpoint {path} cannot be read: {error}") from error
        except Exception as error:  # Orbax and TensorStore raise many types.
            cause = str(error).split(" [")[0].partition("\n")[0][:200]
            raise DamagedCheckpointError(f"The checkpoint {path} is damaged ({cause}).") from error
        return frozen_backbone.put_back(self.folder.parent, arrays)

    def resume(self) -> Arrays | None:
        """The last whole checkpoint. Damaged ones after it are renamed, never deleted."""
        for step in reversed(self.steps()):
            try:
                return self.read(step)
            except DamagedCheckpointError as error:
                earlier = len(list(self.folder.glob(f"damaged-{step}-*")))
                aside = self.folder / f"damaged-{step}-{earlier + 1}"
                (self.folder / str(step)).rename(aside)
                log.warning("%s It is set aside as %s; using the one before.", error, aside.name)
        return None

    def latest(self) -> Arrays:
        """The last checkpoint, for use. Changes nothing, and never falls back to another."""
        if not (steps := self.steps()):
            raise errors.UserError(f"{self.folder.parent} has no checkpoint yet. Train it first.")
        try:
            return self.read(steps[-1])
        except DamagedCheckpointError as error:
            raise errors.UserError(
                f"{error} Restore it from a copy, or repeat the training command, which goes on "
                "from the checkpoint before it."
            ) from error
