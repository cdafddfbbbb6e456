"""NumPy arrays in one .npz file, under our names or MedMNIST's."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from dptrain.data import earlier_splits, split
from dptrain.data.caveats import Caveat, Objection, people_question
from dptrain.data.encoding import Encoding, Pixels, required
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
from dptrain.findings import Fault
from dptrain.formats.given_rows import GivenRows
from dptrain.tables.identifiers import seems_to_name_people

TAKES_GIVEN_ROWS = True


def read(request: Request) -> Unsurveyed:
    """The training and test rows of dataset.path."""
    dataset, path = request.dataset, request.dataset.path
    if path is None:
        raise DptrainError("dataset=arrays needs dataset.path=FILE.npz")
    arrays = npz.read_npz(path)
    x, y = (
        npz.pick(arrays, path, "x_train", "train_images", "x"),
        npz.pick(arrays, path, "y_train", "train_labels", "y"),
    )
    npz.same_length(path, inputs=x, labels=y)
    findings: list[str] = []
    user = dataset.user if dataset.user in arrays else dataset.ids  # an array may be named row
    people = ids = None if user is None else _ids(arrays, user, x, path)
    if dataset.user is None:
        _ask_about_people(
            {name: each for name, each in arrays.items() if each is not x and each is not y},
            len(x),
            path,
            findings,
        )
    if ids is not None and not earlier_splits.is_first(request):
        people = person_ids(ids, request, findings)
    split.note_not_finite(path, findings, x, y)
    own_test = "x_test" in arrays or "test_images" in arrays
    separate = bool(dataset.test_path or (own_test and dataset.test_share is None))
    place, test_x, test_y, test_people = dataset.test_path or path, x, y, people
    used = [x, y, arrays.get(dataset.user or "")]
    if separate:
        test_x, found = npz.new_rows(place, True) if dataset.test_path else _own_test(arrays, path)
        assert found is not None
        test_y, used = found, [*used, test_x, found]
        if ids is not None:
            test_ids, test_people = _check_test_people(request, ids, arrays, test_x, findings)
            used.append(test_ids)
    if unused := [name for name, array in arrays.items() if all(array is not other for other in used)]:
        findings.append(f"{path}: these arrays are not used: {', '.join(unused)}")
    if separate:
        split.note_shared_rows(_values(x), _values(test_x), findings)
    for array, test_array in ((x, test_x), (y, test_y)):
        sides = [(array, person_numbers(people))]
        if separate:
            sides.append((test_array, person_numbers(test_people)))
        if array.ndim <= 3:  # with more axes, they are images
            findings.extend(prepadded.objections(sides, f"an array in {path}"))

    share = split.share_held_out(dataset, separate)
    keys = split.by_content(map(bytes.__add__, (row.tobytes() for row in x), _label_keys(request, y)))
    kept, held = np.arange(len(x)), np.arange(len(test_x) if separate else 0)
    if share:
        kept, held = split.split_rows(request, share, keys, people, findings)

    def encoded(outputs: Outputs, ours: Labelled, theirs: Labelled, _: Answers) -> EncodedSource:
        encoding = _encoding(request, x, ours.labels, outputs)
        train = replace(_rows(x, y, ours, encoding, path), where=lambda row: f"{path}, row {ours.rows[row]}")
        test = _rows(test_x, test_y, theirs, encoding, place) if len(theirs.rows) else None
        return EncodedSource(train, test, encoding, findings, share)

    labels = _labels(request, y, path)
    test_side = Labelled(_labels(request, test_y, place) if separate else labels, held, test_people)
    return labelled_source(request, Labelled(labels, kept, people), test_side, share, findings, encoded)


def read_new(request: Request, encoding: Encoding, path: Path | GivenRows, labelled: bool) -> NewRows:
    """An .npz file with x, and with y if `labelled`; or one array of inputs."""
    (x, y), findings = npz.new_rows(path, labelled), list[str]()
    if y is None:
        return NewRows(Rows.of(_inputs(x, encoding, path)))
    found = new_labelled(request, encoding, _labels(request, y, path), len(y), findings)
    return NewRows(_rows(x, y, found, encoding, path), findings=findings)


def _ask_about_people(others: dict[str, np.ndarray], rows: int, path: str, findings: list[str]) -> None:
    """`others` are the file's arrays beside the training inputs and labels."""
    for name, array in others.items():
        if (
            array.size == rows
            and array.shape[:1] == (rows,)
            and seems_to_name_people(name, array.ravel().tolist())
        ):
            findings.append(
                people_question(f"{path}: {name} looks like people's ids, some of which repeat", name)
            )


def _own_test(arrays: dict[str, np.ndarray], path: str) -> tuple[np.ndarray, np.ndarray]:
    x, y = npz.pick(arrays, path, "x_test", "test_images"), npz.pick(arrays, path, "y_test", "test_labels")
    npz.same_length(path, **{"test inputs": x, "test labels": y})
    return x, y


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


def _check_test_people(
    request: Request, ids: list[str], arrays: dict[str, np.ndarray], test_x: np.ndarray, findings: list[str]
) -> tuple[np.ndarray | None, list[str] | None]:
    """Refuse a test set that has a training person. Returns its array of ids and its people, if any."""
    dataset, user = request.dataset, str(request.dataset.user)
    place = str(dataset.test_path or dataset.path)
    names = [f"{user.removesuffix('_train')}_test", f"test_{user.removeprefix('train_')}"]
    if dataset.test_path:
        arrays, names = npz.read_npz(place), [*names, user]
    name = next((name for name in names if len(np.atleast_1d(arrays.get(name, []))) == len(test_x)), None)
    if name is None:
        message = f"{place} has no ids for its test rows, to protect their people: add the array {names[0]}"
        findings.append(Objection(Fault.LEAK, message))
        findings.append(
            Caveat("the test rows have no ids; a training person who has one of them is not protected")
        )
        return None, None
    test_ids = _ids(arrays, name, test_x, place)
    refuse_shared_people(ids, test_ids, lambda row: f"{place}, test row {row}", request, findings)
    return arrays[name], person_ids(test_ids, request, [])


def _ids(arrays: dict[str, np.ndarray], name: str, x: np.ndarray, path: str) -> list[str]:
    ids = npz.pick(arrays, path, name)
    npz.same_length(path, inputs=x, ids=ids)
    if ids.size != len(ids) or (ids != ids).any():
        raise DptrainError(f"{path}: {name} must hold one id a row, and no NaN")
    if ids.dtype.kind == "f":
        ids = ids + 0  # -0 + 0 is 0
    return [str(person) for person in ids.ravel().tolist()]


def _encoding(request: Request, x: np.ndarray, labels: Labels, outputs: Outputs) -> Encoding:
    if request.saved is not None:
        return replace(request.saved, outputs=outputs.names)
    if x.dtype == np.uint8 and x.ndim >= 3:
        form, shape = "pixels", channels_first(x).shape[1:]
    else:
        tokens = x.dtype.kind in "iu" and x.dtype != np.uint8 and request.model.kind == "custom"
        form, shape = "tokens" if tokens else "floats", x.shape[1:] or (1,)
    pixels = Pixels(mean=[0.0] * shape[0], std=[1.0] * shape[0]) if form == "pixels" else None
    items = None
    scale = 1 if x.dtype == np.uint8 and form == "floats" and request.model.kind == "custom" else None
    if labels.kept or scale:  # a user's model may take bytes as ids
        dtype = "int64" if form == "tokens" else "float32"
        items = Structure.pair(list(shape), dtype, labels.kept, scale)
    public = ["the shape and type of the arrays", *outputs.public]
    return Encoding(
        list(shape),
        outputs.names,
        0 if form == "tokens" else None,
        public=public,
        array_form=form,
        pixels=pixels,
        items=items,
    )


def _labels(request: Request, y: np.ndarray, path: object) -> Labels:
    labels = replace(npz.labels_of(y, path), declared=request.dataset.classes or None)
    if request.objective.keeps_labels and labels.numbers is not None:
        floats = y.dtype.kind == "f"
        kept = Spec(TARGET, "1", list(y.shape[1:]), "float32" if floats else "int64")
        return replace(labels, kept=kept, texts=None, numbers=None if floats else y)
    return labels


def _rows(x: np.ndarray, y: np.ndarray, side: Labelled, encoding: Encoding, path: object) -> Rows:
    """The rows of one side, with the targets that were made for it or else with its labels as they are."""
    targets, kept = side.targets, side.labels.kept
    if kept is not None:
        if kept not in encoding.structure.specs:
            raise DptrainError(
                f"{path} has {y.dtype} labels shaped {list(y.shape[1:])}, unlike the training labels"
            )
        targets = torch.from_numpy(y.astype(kept.dtype))
    assert targets is not None
    if len(side.rows) < len(x):
        x, targets = x[side.rows], targets[side.rows]
    return Rows.of(_inputs(x, encoding, path), targets, side.users)


def _inputs(x: np.ndarray, encoding: Encoding, path: object) -> Stored:
    form = required(encoding.array_form)
    x = channels_first(x) if form == "pixels" else x.reshape(len(x), *x.shape[1:] or (1,))
    fits = {"pixels": x.dtype == np.uint8, "tokens": x.dtype.kind in "iu", "floats": x.dtype.kind in "biuf"}[
        form
    ]
    if not fits or list(x.shape[1:]) != encoding.input_shape or x.size == 0:
        raise DptrainError(
            f"{path} has {x.dtype} rows shaped {list(x.shape[1:])}, not {form} shaped {encoding.input_shape}"
        )
    if encoding.pixels is not None:
        return stored_pixels(x, encoding.pixels.white, encoding.pixels.mean, encoding.pixels.std)
    with np.errstate(over="ignore"):
        return Stored(
            torch.from_numpy(np.require(x, np.int64 if form == "tokens" else np.float32, ["C", "W"]))
        )
