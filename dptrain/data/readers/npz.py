"""Reading .npz files without unpickling."""

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy
from torch import Tensor

from dptrain.data.labels import Labels
from dptrain.errors import DptrainError, brief
from dptrain.formats.given_rows import GivenRows

# The names under which new inputs are looked for, in this order, each with the name of its labels.
_LABELS_BY_INPUT = {"x": "y", "x_test": "y_test", "test_images": "test_labels", "images": "labels"}


def read_npz(path: str | Path) -> dict[str, np.ndarray]:
    """The arrays by name. A .npy file counts as one array named x."""
    if not Path(path).is_file():
        raise DptrainError(f"no such file: {path}")
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"x": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects, or is not NumPy's" if "pickle" in str(error) else brief(error)
        raise DptrainError(f"{path} is not a whole .npz file of plain arrays ({cause})") from error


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


def new_rows(path: str | Path | GivenRows, labelled: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """The inputs of a file given for testing or prediction, and its labels if they are asked for."""
    arrays = {"x": _as_array(path)} if isinstance(path, GivenRows) else read_npz(path)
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
