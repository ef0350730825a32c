"""Files of named arrays: NumPy's .npz and .npy, HDF5, and MATLAB's of any version."""

import contextlib
import functools
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import extras
from widecaps_jax.data.binary import open_file

NPZ, NPY, HDF5, MATLAB = "NumPy .npz", "NumPy .npy", "HDF5", "MATLAB"


class Entry(NamedTuple):
    """An array that `load` reads. Its name has slashes for groups and structs."""

    path: Path
    name: str
    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]

    @property
    def is_vector(self) -> bool:
        return sum(size > 1 for size in self.shape) <= 1


def kind_of(head: bytes) -> str | None:
    name_length = int.from_bytes(head[26:28], "little")
    if head.startswith(b"PK\3\4") and head[30 : 30 + name_length].endswith(b".npy"):
        return NPZ
    starts = {b"\x93NUMPY": NPY, b"\x89HDF": HDF5, b"MATLAB": MATLAB}
    return next((kind for start, kind in starts.items() if head.startswith(start)), None)


@contextlib.contextmanager
def _damage_explained(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except errors.UserError:
        raise
    except Exception as error:  # NumPy, SciPy and h5py raise many types.
        if "allow_pickle" in str(error) or "Python objects" in str(error):
            raise errors.UserError(
                f"{path} holds Python objects, which are never unpickled. "
                "Save labels with .astype(str)."
            ) from error
        raise errors.UserError(f"{path} is not a whole {kind} file: {error}") from error


def _from_npz(path: Path, name: str) -> np.ndarray:
    with _damage_explained(path, NPZ), path.open("rb") as file, np.load(file) as archive:
        return np.asarray(archive[name])


def _npz(path: Path) -> Iterator[Entry]:
    with zipfile.ZipFile(path) as archive:
        for member in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(member) as file:
                npy, name = np.lib.format, member.removesuffix(".npy")
                is_first = npy.read_magic(file) == (1, 0)
                read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
                shape = read_header(file)[0]
            yield Entry(path, name, shape, functools.partial(_from_npz, path, name))


def _from_npy(path: Path) -> np.ndarray:
    with _damage_explained(path, NPY):
        return np.asarray(np.load(path, mmap_mode="r"))


def _from_hdf5(path: Path, name: str, is_matlab: bool) -> np.ndarray:
    h5py = extras.library("h5py", path)
    with _damage_explained(path, HDF5), h5py.File(path, "r") as file:
        array = np.asarray(file[name][()])
        if h5py.check_ref_dtype(array.dtype):  # MATLAB's cell of texts.
            return np.array(["".join(map(chr, file[cell][()].ravel())) for cell in array.ravel()])
        if file[name].attrs.get("MATLAB_class") == b"char":  # A column of codes for each text.
            return np.array(["".join(map(chr, codes)).rstrip() for codes in array.T])
        array = array.astype(bytes) if h5py.check_string_dtype(array.dtype) else array
        return array.T if is_matlab else array


def _hdf5(path: Path, is_matlab: bool) -> Iterator[Entry]:
    h5py = extras.library("h5py", path)
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        for name in names:
            if isinstance(file[name], h5py.Dataset) and not name.startswith("#"):
                shape = (file[name].shape or ())[:: -1 if is_matlab else 1]
                shape = shape[:1] if file[name].attrs.get("MATLAB_class") == b"char" else shape
                yield Entry(path, name, shape, functools.partial(_from_hdf5, path, name, is_matlab))


def _fields(path: Path, name: str, value: Any) -> Iterator[Entry]:
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names:
        for field in value.dtype.names:
            inner = value[field].item() if value.size == 1 else value[field]
            yield from _fields(path, f"{name}/{field}", inner)
    elif value.dtype == object:  # Cells. Those of one text or number each make a vector.
        if all(getattr(cell, "size", 0) == 1 and cell.dtype.kind in "Uiuf" for cell in value.flat):
            yield from _fields(path, name, np.array([cell.item() for cell in value.flat]))
    else:
        value = np.char.rstrip(value) if value.dtype.kind == "U" else value
        yield Entry(path, name, value.shape, functools.partial(np.asarray, value))


def _matlab(path: Path) -> Iterator[Entry]:
    import scipy.io

    with open_file(path) as file, _damage_explained(path, MATLAB):
        for name, value in scipy.io.loadmat(file).items():
            if not name.startswith("__"):
                yield from _fields(path, name, value)


def entries(path: Path, head: bytes) -> list[Entry]:
    kind = str(kind_of(head))
    with _damage_explained(path, kind):
        if kind == NPY:
            return [Entry(path, "", _from_npy(path).shape, functools.partial(_from_npy, path))]
        if kind == HDF5 or head.startswith(b"MATLAB 7.3"):
            return list(_hdf5(path, kind == MATLAB))
        return list(_npz(path) if kind == NPZ else _matlab(path))
