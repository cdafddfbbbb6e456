"""NumPy arrays in one .npz file, under our names or MedMNIST's."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from dptrain.data import earlier_splits, overlap, split
from dptrain.data.encoding import FIRST_READING, Encoding, Pixels, required
from dptrain.data.images.pixels import channels_first, stored_pixels
from dptrain.data.items import prepadded
from dptrain.data.labelled import Labelled, labelled_source, new_labelled
from dptrain.data.labels import Labels, Outputs
from dptrain.data.people import person_ids, person_numbers, refuse_shared_people
from dptrain.data.readers import npz
from dptrain.data.rows import TARGET, Rows, Stored
from dptrain.data.source import EncodedSource, NewRows, Request
from dptrain.data.structure import Spec, Structure
from dptrain.data.survey import Answers, Unsurveyed
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_rows import (
    MissingTestIds,
    NotFiniteArrays,
    RepeatedIds,
    UnknownTestPeople,
    UnusedArrays,
)
from dptrain.formats.given_rows import GivenRows
from dptrain.tables.identifiers import seems_to_name_people

TAKES_GIVEN_ROWS = True


@dataclass(frozen=True)
class _Arrays:
    """The inputs and the labels of some rows, as a file has them."""

    path: str
    x: np.ndarray
    y: np.ndarray
    ids: np.ndarray | None = None  # the array that dataset.user names
    people: list[str] | None = None  # those ids, each in its one form


def read(request: Request) -> Unsurveyed:
    """The training and test rows of dataset.path."""
    dataset = request.dataset
    if dataset.path is None:
        raise DptrainError("dataset=arrays needs dataset.path=FILE.npz")
    arrays = npz.read_npz(dataset.path, _memory_for_own_files(request))
    train, findings = _training_arrays(request, arrays, dataset.path)
    has_own_test = "x_test" in arrays or "test_images" in arrays
    separate = bool(dataset.test_path) or (has_own_test and dataset.test_share is None)
    test = train
    if separate:
        test, about_test = _test_arrays(request, arrays, train)
        findings += about_test
    sides = [train, test] if separate else [train]
    findings += _unused(arrays, sides)
    if separate:
        findings += overlap.shared_rows(_values(train.x), _values(test.x))
    findings += _object_to_padding(sides)

    share = split.share_held_out(dataset, separate)
    train_rows = np.arange(len(train.x))
    test_rows = np.arange(len(test.x) if separate else 0)
    if share:
        label_keys = _label_keys(request, train.y)
        contents = (row.tobytes() + label for row, label in zip(train.x, label_keys, strict=True))
        train_rows, test_rows, about_split = split.split_rows(
            request, share, split.by_content(contents), train.people
        )
        findings += about_split

    def encoded(outputs: Outputs, train_side: Labelled, test_side: Labelled, _: Answers) -> EncodedSource:
        encoding = _encoding(request, train.x, train_side.labels, outputs)
        training = _rows(train.x, train.y, train_side, encoding, train.path)
        training = replace(training, where=lambda row: f"{train.path}, row {train_side.rows[row]}")
        testing = _rows(test.x, test.y, test_side, encoding, test.path) if len(test_side.rows) else None
        return EncodedSource(training, testing, encoding, held_out=share)

    labels = _labels(request, train.y, train.path)
    test_labels = _labels(request, test.y, test.path) if separate else labels
    train_side = Labelled(labels, train_rows, train.people)
    test_side = Labelled(test_labels, test_rows, test.people)
    return labelled_source(request, train_side, test_side, share, findings, encoded)


def read_new(request: Request, encoding: Encoding, path: Path | GivenRows, labelled: bool) -> NewRows:
    """An .npz file with x, and with y if `labelled`; or one array of inputs."""
    x, y = npz.new_rows(path, labelled, request.dataset.memory_gb)
    if y is None:
        return NewRows(Rows.of(_inputs(x, encoding, path)))
    side, findings = new_labelled(request, encoding, _labels(request, y, path), len(y))
    return NewRows(_rows(x, y, side, encoding, path), findings=findings)


def _memory_for_own_files(request: Request) -> float:
    """dataset.memory_gb. A run of the first reading was begun without that limit, and can go on."""
    if request.saved is not None and request.saved.reading == FIRST_READING:
        return math.inf
    return request.dataset.memory_gb


def _training_arrays(
    request: Request, arrays: dict[str, np.ndarray], path: str
) -> tuple[_Arrays, list[Finding]]:
    dataset = request.dataset
    x = npz.pick(arrays, path, "x_train", "train_images", "x")
    y = npz.pick(arrays, path, "y_train", "train_labels", "y")
    npz.same_length(path, inputs=x, labels=y)
    train = _Arrays(path, x, y)
    findings: list[Finding] = []
    user = dataset.user if dataset.user in arrays else dataset.ids  # an array may be named row
    if user is not None:
        ids = npz.pick(arrays, path, user)
        _check_ids(ids, user, train)
        people = _spelled(ids)
        if not earlier_splits.is_first(request):
            people, findings = person_ids(people, request)
        train = replace(train, ids=ids, people=people)
    elif dataset.user is None:
        findings += _ask_about_people(arrays, train)
    if any(array.dtype.kind == "f" and not np.isfinite(array).all() for array in (x, y)):
        findings.append(NotFiniteArrays(path))
    return train, findings


def _test_arrays(
    request: Request, arrays: dict[str, np.ndarray], train: _Arrays
) -> tuple[_Arrays, list[Finding]]:
    """The separate test set: that of dataset.test_path, or else the one among the training file's `arrays`.

    It is refused if it has a person of the training set.
    """
    dataset = request.dataset
    if dataset.test_path:
        x, y = npz.new_rows(dataset.test_path, labelled=True, memory_gb=_memory_for_own_files(request))
        assert y is not None
        test = _Arrays(dataset.test_path, x, y)
    else:
        x = npz.pick(arrays, train.path, "x_test", "test_images")
        y = npz.pick(arrays, train.path, "y_test", "test_labels")
        npz.same_length(train.path, **{"test inputs": x, "test labels": y})
        test = _Arrays(train.path, x, y)
    if train.ids is None:
        return test, []

    user = str(dataset.user)
    names = [f"{user.removesuffix('_train')}_test", f"test_{user.removeprefix('train_')}"]
    if dataset.test_path:
        arrays = npz.read_npz(test.path, _memory_for_own_files(request))
        names.append(user)
    fitting = [name for name in names if name in arrays and len(np.atleast_1d(arrays[name])) == len(x)]
    if not fitting:
        return test, [MissingTestIds(test.path, array=names[0]), UnknownTestPeople()]
    ids = npz.pick(arrays, test.path, fitting[0])
    _check_ids(ids, fitting[0], test)
    spellings = _spelled(ids)
    findings = refuse_shared_people(
        _spelled(train.ids), spellings, lambda row: f"{test.path}, test row {row}", request
    )
    people, _ = person_ids(spellings, request)
    return replace(test, ids=ids, people=people), findings


def _ask_about_people(arrays: dict[str, np.ndarray], train: _Arrays) -> Iterator[Finding]:
    """Object to each array beside the inputs and the labels that seems to hold ids which repeat."""
    rows = len(train.x)
    for name, array in arrays.items():
        if array is train.x or array is train.y:
            continue
        has_one_value_a_row = array.size == rows and array.shape[:1] == (rows,)
        if has_one_value_a_row and seems_to_name_people(name, array.ravel().tolist()):
            yield RepeatedIds(train.path, holder=name, setting=name)


def _unused(arrays: dict[str, np.ndarray], sides: list[_Arrays]) -> Iterator[Finding]:
    used = {id(array) for side in sides for array in (side.x, side.y, side.ids)}
    names = tuple(name for name, array in arrays.items() if id(array) not in used)
    if names:
        yield UnusedArrays(sides[0].path, names)


def _object_to_padding(sides: list[_Arrays]) -> Iterator[Finding]:
    owners = [person_numbers(side.people) for side in sides]
    inputs = [side.x for side in sides]
    labels = [side.y for side in sides]
    for arrays in (inputs, labels):
        if arrays[0].ndim <= 3:  # with more axes, they are images
            yield from prepadded.objections(list(zip(arrays, owners, strict=True)), sides[0].path)


def _encoding(request: Request, x: np.ndarray, labels: Labels, outputs: Outputs) -> Encoding:
    if request.saved is not None:
        return replace(request.saved, outputs=outputs.names)
    own_model = request.model.kind == "custom"
    form = "floats"
    shape = list(x.shape[1:] or (1,))
    pixels = None
    byte_scale = None
    if x.dtype == np.uint8 and x.ndim >= 3:
        form = "pixels"
        shape = list(channels_first(x).shape[1:])
        pixels = Pixels(mean=[0.0] * shape[0], std=[1.0] * shape[0])
    elif x.dtype == np.uint8 and own_model:
        byte_scale = 1  # a user's model may take bytes as ids
    elif x.dtype.kind in "iu" and own_model:
        form = "tokens"
    items = None
    if labels.kept or byte_scale:
        items = Structure.pair(
            list(shape), "int64" if form == "tokens" else "float32", labels.kept, byte_scale
        )
    return Encoding(
        input_shape=shape,
        outputs=outputs.names,
        tokens=0 if form == "tokens" else None,  # the largest token is private
        public=["the shape and type of the arrays", *outputs.public],
        array_form=form,
        pixels=pixels,
        items=items,
    )


def _inputs(x: np.ndarray, encoding: Encoding, path: object) -> Stored:
    form = required(encoding.array_form)
    if form == "pixels":
        x = channels_first(x)
        has_fitting_type = x.dtype == np.uint8
    else:
        if x.ndim == 1:
            x = x[:, None]
        has_fitting_type = x.dtype.kind in ("iu" if form == "tokens" else "biuf")
    if not has_fitting_type or list(x.shape[1:]) != encoding.input_shape or x.size == 0:
        raise DptrainError(
            f"{path} has {x.dtype} rows shaped {list(x.shape[1:])}, not {form} shaped {encoding.input_shape}"
        )
    if encoding.pixels is not None:
        return stored_pixels(x, encoding.pixels.white, encoding.pixels.mean, encoding.pixels.std)
    dtype = np.int64 if form == "tokens" else np.float32
    with np.errstate(over="ignore"):
        return Stored(torch.from_numpy(np.require(x, dtype, ["C_CONTIGUOUS", "WRITEABLE"])))


def _label_keys(request: Request, y: np.ndarray) -> Iterator[bytes]:
    """Each label's bytes, without the padding that the array's longest text decides."""
    if y.dtype.kind in "SU" and not earlier_splits.is_first(request):
        return (b"".join(text.tobytes() for text in texts) for texts in y.reshape(len(y), -1))
    return (label.tobytes() for label in y)


def _values(x: np.ndarray) -> Iterator[bytes]:
    """A digest of each row, which is the same in single and in double precision."""
    for row in x:
        with np.errstate(over="ignore"):
            yield hashlib.sha256(np.asarray(row, np.float32).tobytes()).digest()


def _check_ids(ids: np.ndarray, name: str, side: _Arrays) -> None:
    npz.same_length(side.path, inputs=side.x, ids=ids)
    if ids.size != len(ids) or (ids != ids).any():
        raise DptrainError(f"{side.path}: {name} must hold one id a row, and no NaN")


def _spelled(ids: np.ndarray) -> list[str]:
    if ids.dtype.kind == "f":
        ids = ids + 0  # -0 + 0 is 0
    return [str(person) for person in ids.ravel().tolist()]


def _labels(request: Request, y: np.ndarray, path: object) -> Labels:
    labels = replace(npz.labels_of(y, path), declared=request.dataset.classes or None)
    if request.objective.keeps_labels and labels.numbers is not None:
        floats = y.dtype.kind == "f"
        kept = Spec(TARGET, "1", list(y.shape[1:]), "float32" if floats else "int64")
        return replace(labels, kept=kept, texts=None, numbers=None if floats else y)
    return labels


def _rows(x: np.ndarray, y: np.ndarray, side: Labelled, encoding: Encoding, path: object) -> Rows:
    """The rows of one side, with the targets that were made for it or else with its labels as they are."""
    targets = side.targets
    kept = side.labels.kept
    if kept is not None:
        if kept not in encoding.structure.specs:
            raise DptrainError(
                f"{path} has {y.dtype} labels shaped {list(y.shape[1:])}, unlike the training labels"
            )
        targets = torch.from_numpy(y.astype(kept.dtype))
    assert targets is not None
    if len(side.rows) < len(x):
        x = x[side.rows]
        targets = targets[side.rows]
    return Rows.of(_inputs(x, encoding, path), targets, side.users)
