"""Reading .npz files without unpickling."""

import io
import math
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import scipy
from torch import Tensor

from dptrain.data.labels import Labels
from dptrain.errors import DptrainError, brief
from dptrain.formats.given_rows import GivenRows

MAX_ROWS = 100_000_000
MAX_ARRAYS = 10_000
_HEADER_BYTES = 2**14  # NumPy reads no longer header
_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # The others are unpacked without a limit.
# The names under which new inputs are looked for, in this order, each with the name of its labels.
_LABELS_BY_INPUT = {"x": "y", "x_test": "y_test", "test_images": "test_labels", "images": "labels"}


def read_npz(path: str | Path, memory_gb: float, is_setting: bool = True) -> dict[str, np.ndarray]:
    """The arrays by name, if they take at most `memory_gb`. A .npy file counts as one array named x.

    `is_setting` says that the limit is dataset.memory_gb, which the user can raise.
    """
    if not Path(path).is_file():
        raise DptrainError(f"no such file: {path}")
    try:
        with open(path, "rb") as file:
            size = _unpacked_bytes(path, file)
            if size > memory_gb * 1e9:
                raise _too_large(path, size, memory_gb, is_setting)
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            return {"x": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except MemoryError as error:
        raise DptrainError(f"the arrays of {path} do not fit in the free memory: use fewer rows") from error
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects, or is not NumPy's" if "pickle" in str(error) else brief(error)
        raise DptrainError(f"{path} is not a whole .npz file of plain arrays ({cause})") from error


def _too_large(path: str | Path, size: int, memory_gb: float, is_setting: bool) -> DptrainError:
    message = f"{path} is past the limit of {memory_gb:.3g} GB once unpacked."
    if is_setting:
        message += f"\nIf the machine has the memory, set dataset.memory_gb={-(-size // 10**9)}."
    return DptrainError(message)


def _unpacked_bytes(path: str | Path, file: IO[bytes]) -> int:
    """The size of all the arrays, by what the file's headers claim. Nothing else is unpacked."""
    start = file.read(_HEADER_BYTES)
    if not start.startswith(b"PK"):
        return _claimed_bytes(path, start)
    size = 0
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if len(members) > MAX_ARRAYS:
            raise DptrainError(f"{path} is past the limit of {MAX_ARRAYS:,} arrays: leave out the others")
        for member in members:
            if member.compress_type not in _COMPRESSIONS:
                raise ValueError("it is not compressed as numpy.savez_compressed does it")
            with archive.open(member) as stream:
                size += max(member.file_size, _claimed_bytes(path, stream.read(_HEADER_BYTES)))
    return size


def _claimed_bytes(path: str | Path, start: bytes) -> int:
    """The size of the array whose file begins with `start`; 0 if that is no array."""
    if not start.startswith(np.lib.format.MAGIC_PREFIX):
        return 0
    header = io.BytesIO(start)
    if np.lib.format.read_magic(header) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(header)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(header)
    if min(shape, default=0) < 0:
        raise ValueError("an array has a negative length")
    if shape and shape[0] > MAX_ROWS:
        raise DptrainError(f"{path} is past the limit of {MAX_ROWS:,} rows in an array: use fewer")
    return math.prod(shape) * dtype.itemsize


def pick(arrays: dict[str, np.ndarray], path: object, *names: str) -> np.ndarray:
    """The array under the first of `names` that the file has. A missing or empty one is refused."""
    for name in names:
        if name in arrays:
            if not isinstance(arrays[name], np.ndarray) or arrays[name].ndim == 0 or len(arrays[name]) == 0:
                raise DptrainError(f"{path}: {name} has no rows")
            return arrays[name]
    raise DptrainError(
        f"{path} has no array named {' or '.join(names)}; it has {', '.join(arrays) or 'none'}"
    )


def new_rows(
    path: str | Path | GivenRows, labelled: bool, memory_gb: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """The inputs of a file given for testing or prediction, and its labels if they are asked for."""
    arrays = {"x": _as_array(path)} if isinstance(path, GivenRows) else read_npz(path, memory_gb)
    inputs = pick(arrays, path, *_LABELS_BY_INPUT)
    if not labelled:
        return inputs, None
    input_name = next(name for name in _LABELS_BY_INPUT if name in arrays)
    labels = pick(arrays, path, _LABELS_BY_INPUT[input_name])
    same_length(path, inputs=inputs, labels=labels)
    return inputs, labels


def same_length(path: object, **arrays: np.ndarray) -> None:
    """Refuse arrays that differ in their number of rows."""
    if len({len(array) for array in arrays.values()}) > 1:
        counts = " but ".join(f"{len(array)} {name}" for name, array in arrays.items())
        raise DptrainError(f"{path} has {counts}")


def labels_of(y: np.ndarray, path: object) -> Labels:
    """The array as Labels. If each row is one name or whole number, it can also be read as a class."""
    numbers = y if y.dtype.kind in "biuf" else None
    labels = Labels(str(path), lambda row: f"{path}, row {row}", numbers=numbers)
    if y.size != len(y):
        if labels.numbers is None:
            raise DptrainError(f"{path} has {y[0].size} labels a row, and they are not numbers")
        return labels
    if y.dtype.kind == "f":
        is_whole = (np.abs(y) < 2**63) & (y == y.round())
        if not is_whole.all():
            return labels
        y = y.astype(np.int64)
    values, codes = np.unique(y.ravel(), return_inverse=True)
    names = [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values]
    return replace(labels, texts=[(names, codes)])


def _as_array(given: GivenRows) -> np.ndarray:
    try:
        if isinstance(given.rows, Tensor):
            return given.rows.detach().cpu().to_dense().numpy()
        return given.rows.toarray() if scipy.sparse.issparse(given.rows) else np.asarray(given.rows)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DptrainError(f"this run predicts from one array [rows, ...] ({brief(error)})") from error
