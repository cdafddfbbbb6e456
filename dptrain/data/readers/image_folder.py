"""dataset=image_folder: one folder of images for each class."""

import hashlib
import math
import os
import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dptrain.data import earlier_splits, overlap, split
from dptrain.data.encoding import Encoding, Pixels
from dptrain.data.images import image_files
from dptrain.data.images.image_people import person_pattern, person_setting
from dptrain.data.labelled import Labelled, labelled_source, new_labelled
from dptrain.data.labels import Labels, Outputs
from dptrain.data.people import person_ids, refuse_shared_people
from dptrain.data.rows import Rows
from dptrain.data.source import EncodedSource, NewRows, Request
from dptrain.data.survey import Answers, Unsurveyed
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_rows import (
    EmptyClassFolder,
    FoldersChosen,
    IgnoredFiles,
    ImagesStreamed,
    RepeatedFileNames,
    TinyTestFolder,
    UnusedFolder,
)

DEFAULT_SIZE = 32
PRETRAINED_SIZE = 224
_FEWEST_IN_A_TEST_FOLDER = 3  # units, where no setting names that folder
# Folders that name a split, such as train, Testing, test_set or seg_train. The first test name found is used.
_TRAINING_NAME, *_TEST_NAMES = [
    re.compile(rf"(?:[a-z0-9]+[ _-])?(?:{words})(?:[ _-]?(?:set|data|images))?", re.IGNORECASE)
    for words in ("train|training", "test|testing", "val|valid|validation", "dev|eval")
]


@dataclass(frozen=True)
class Listing:
    """The image files found below a folder. Each file is one row."""

    root: Path
    names: list[str]  # paths below the root, sorted

    def where(self, row: int) -> str:
        """The path of the row's file, for a message."""
        return str(self.root / self.names[row])

    def paths(self, rows: np.ndarray | None = None) -> list[Path]:
        """The paths of the files of `rows`, or of all the files."""
        names = self.names if rows is None else [self.names[row] for row in rows]
        return [self.root / name for name in names]

    def labels(self, declared: list[str] | None = None) -> Labels:
        """The name of each file's class folder."""
        folders, codes = np.unique([name.partition("/")[0] for name in self.names], return_inverse=True)
        return Labels(str(self.root), self.where, [(folders.tolist(), codes)], declared=declared)

    def contents(self) -> Iterator[bytes]:
        """A digest of each file's bytes."""
        for path in self.paths():
            try:
                with path.open("rb") as file:
                    yield hashlib.file_digest(file, "sha256").digest()
            except OSError as error:
                raise DptrainError(
                    f"{path} is not a readable image ({error.strerror}): repair or remove it"
                ) from error

    def keys(self) -> Iterator[split.RowKey]:
        """What each file's side is drawn from, and what its copies in the same class have in common."""
        for name, content in zip(self.names, self.contents(), strict=True):
            yield content, content + os.fsencode(name.partition("/")[0])

    def ids(self, setting: str) -> list[str]:
        """The person's id for each file, found in its path as dataset.user (`setting`) says."""
        try:
            pattern = person_pattern(setting)
        except re.error:
            pattern = None
        if pattern is None or pattern.groups != 1:
            raise DptrainError(
                "dataset.user must be folder, prefix, row, or a regular expression with one group"
            )
        people = []
        for row, name in enumerate(self.names):
            match = pattern.search(name.partition("/")[2])
            if not match or not match[1]:
                raise DptrainError(f"{self.where(row)}: dataset.user={setting} finds no person in this path")
            people.append(match[1])
        return people


def read(request: Request) -> Unsurveyed:
    """The images below dataset.path, labelled by their class folders, as training and test rows."""
    dataset = request.dataset
    shape = _input_shape(request)
    train_root, test_root, findings = _roots(request)
    share = split.share_held_out(dataset, has_test_set=test_root is not None)
    suffixes = image_files.SUFFIXES
    if earlier_splits.is_first(request):  # a run keeps its rows, and the first release did not read AVIF
        suffixes = suffixes - {".avif"}
    train, about_files = _list(train_root, labelled=True, suffixes=suffixes)
    people, about_people = _people(train, request)
    if earlier_splits.is_first(request) or not share:
        keys = split.by_content(map(os.fsencode, train.names))  # this opens no file
    else:
        keys = train.keys()
    rows = split.split_rows(request, share, keys, people, few_distinct=True)
    findings += [*about_files, *about_people, *rows.findings]

    train_side = Labelled(train.labels(dataset.classes), rows.train, people)
    if test_root is None:
        test = train
        test_side = Labelled(train_side.labels, rows.test, people)
    else:
        test, about_files = _list(test_root, labelled=True, suffixes=suffixes)
        test_side, about_test = _separate_test_side(train, test, request)
        findings += [*about_files, *about_test]

    def encoded(outputs: Outputs, train_side: Labelled, test_side: Labelled, _: Answers) -> EncodedSource:
        (training, testing), about_images = _load([(train, train_side), (test, test_side)], shape, request)
        assert training is not None
        pixels = Pixels(mean=[image_files.MEAN] * shape[0], std=[image_files.STD] * shape[0])
        encoding = Encoding(shape, outputs.names, public=list(outputs.public), pixels=pixels)
        return EncodedSource(training, testing, encoding, about_images, held_out=share)

    return labelled_source(request, train_side, test_side, share, findings, encoded)


def read_new(request: Request, encoding: Encoding, path: Path, labelled: bool) -> NewRows:
    """The images below a folder, or a single unlabelled image file, as rows named by their relative paths."""
    path = Path(path)
    findings: list[Finding] = []
    if path.is_file() and not labelled:
        listing = Listing(path.parent, [path.name])
    else:
        listing, findings = _list(path, labelled)
    side = Labelled(listing.labels(), np.arange(len(listing.names)))
    if labelled:
        side, about_labels = new_labelled(request, encoding, side.labels, len(side.rows))
        findings += about_labels
    (rows,), about_images = _load([(listing, side)], encoding.input_shape, request)
    assert rows is not None
    return NewRows(rows, [listing.names[row] for row in side.rows], findings + about_images)


def _people(train: Listing, request: Request) -> tuple[list[str] | None, list[Finding]]:
    """Each training image's person. Without dataset.user, an objection if people seem to repeat."""
    dataset = request.dataset
    if dataset.ids is not None:
        return person_ids(train.ids(dataset.ids), request)
    if dataset.user is None:
        setting = person_setting(train.names)
        if setting is not None:
            return None, [RepeatedFileNames(train.root, setting)]
    return None, []


def _separate_test_side(train: Listing, test: Listing, request: Request) -> tuple[Labelled, list[Finding]]:
    """All the images of a test folder, which must have none of the training people."""
    dataset = request.dataset
    findings: list[Finding] = []
    people = None
    if dataset.ids is not None:
        ids = test.ids(dataset.ids)
        findings += refuse_shared_people(train.ids(dataset.ids), ids, test.where, request)
        people, _ = person_ids(ids, request)
    units = len(test.names) if people is None else len(set(people))
    if dataset.test_path is None and units < _FEWEST_IN_A_TEST_FOLDER:
        findings.append(TinyTestFolder(test.root))
    findings += overlap.shared_rows(train.contents(), test.contents())
    return Labelled(test.labels(), np.arange(len(test.names)), people), findings


def _load(
    sides: list[tuple[Listing, Labelled]], shape: list[int], request: Request
) -> tuple[list[Rows | None], list[Finding]]:
    """The rows of each side, or None if it has none. They stay on disk unless all the sides fit in memory."""
    findings: list[Finding] = []
    gigabytes = sum(len(side.rows) for _, side in sides) * math.prod(shape) / 1e9
    stream = gigabytes > request.dataset.memory_gb
    if stream:
        findings.append(ImagesStreamed(gigabytes))
    loaded: list[Rows | None] = []
    for listing, side in sides:
        if not len(side.rows):
            loaded.append(None)
            continue
        inputs, about_frames = image_files.load(listing.paths(side.rows), shape, stream, request.progress)
        targets = None if side.targets is None else side.targets[side.rows]
        loaded.append(Rows.of(inputs, targets, side.users))
        findings += about_frames
    return loaded, findings


def _input_shape(request: Request) -> list[int]:
    dataset = request.dataset
    if dataset.channels == 2:
        raise DptrainError("dataset.channels must be 1 (grey) or 3 (colour)")
    default = DEFAULT_SIZE
    if request.model.kind == "timm":
        default = request.model.image_size or PRETRAINED_SIZE
    size = dataset.image_size or default
    return [dataset.channels, size, size]


def _roots(request: Request) -> tuple[Path, Path | None, list[Finding]]:
    """The training and the test folder. dataset.path may hold both, as train/ and test/ or val/."""
    dataset = request.dataset
    if dataset.path is None:
        raise DptrainError(
            "dataset=image_folder needs dataset.path=FOLDER, with one folder of images a class"
        )
    root = Path(dataset.path)
    test = Path(dataset.test_path) if dataset.test_path else None
    findings: list[Finding] = []
    inside = [entry for entry in _entries(root) if entry.is_dir() and not _hidden(entry)]
    trains = [entry for entry in inside if _TRAINING_NAME.fullmatch(entry.name)]
    tests = [entry for name in _TEST_NAMES for entry in inside if name.fullmatch(entry.name)]
    # CIFAR-100 has a class named "train", so that name alone does not settle it.
    if len(trains) == 1 and len(tests) + 1 == len(inside):
        root = trains[0]
        if test is None and dataset.test_share is None and tests:
            test = tests[0]
        findings.append(FoldersChosen(root, test))
        findings += [UnusedFolder(folder) for folder in tests if folder != test]
    elif trains and tests and dataset.classes is None:
        raise DptrainError(
            f"{root} holds more than train and test folders: set dataset.path={trains[0]}, "
            "or, if they are all classes, list them in dataset.classes"
        )
    if test is not None and (_is_within(test, root) or _is_within(root, test)):
        raise DptrainError("dataset.test_path and dataset.path overlap, so an image would be on both sides")
    return root, test, findings


def _is_within(inner: Path, outer: Path) -> bool:
    return inner.resolve().is_relative_to(outer.resolve())


def _list(
    root: Path, labelled: bool, suffixes: Set[str] = image_files.SUFFIXES
) -> tuple[Listing, list[Finding]]:
    """The images below `root`. If they are to be `labelled`, only those in a class folder count."""
    names = []
    ignored = []
    for name in _walk(root, prefix="", parents=set()):
        suffix = os.path.splitext(name)[1].lower()
        is_image = suffix in suffixes and not _hidden(name.rpartition("/")[2])
        if is_image and ("/" in name or not labelled):
            names.append(name)
        else:
            ignored.append(name)
    if not names:
        where = " in class folders, as in FOLDER/CLASS/IMAGE.png" if labelled else ""
        raise DptrainError(f"{root} has no images{where}; {image_files.FORMAT_NAMES} are read")
    findings: list[Finding] = []
    if ignored:
        findings.append(IgnoredFiles(root, len(ignored), example=ignored[0], labelled=labelled))
    if labelled:
        used = {name.partition("/")[0] for name in names}
        for entry in _entries(root):
            if entry.is_dir() and entry.name not in used and not _hidden(entry):
                findings.append(EmptyClassFolder(entry))
    return Listing(root, names), findings


def _walk(folder: Path, prefix: str, parents: set[Path]) -> Iterator[str]:
    """The relative paths of the files in name order, following links. A hidden folder is listed as a file."""
    if folder.resolve() in parents:
        raise DptrainError(f"{folder} links back to a folder above it")
    for entry in _entries(folder):
        if entry.is_dir() and not _hidden(entry):
            yield from _walk(entry, f"{prefix}{entry.name}/", parents | {folder.resolve()})
        else:
            yield prefix + entry.name


def _entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder))]
    except OSError as error:
        raise DptrainError(f"cannot read the folder {folder}: {error.strerror}") from error


def _hidden(entry: Path | str) -> bool:
    return os.path.basename(entry).startswith((".", "__MACOSX", "@eaDir"))
