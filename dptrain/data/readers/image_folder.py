"""dataset=image_folder: one folder of images for each class."""

import hashlib
import math
import os
import re
import shlex
from collections.abc import Iterator, Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dptrain.data import earlier_splits
from dptrain.data import split as units
from dptrain.data.caveats import Objection, people_question
from dptrain.data.encoding import Encoding, Pixels
from dptrain.data.images import image_files
from dptrain.data.images.image_people import person_setting
from dptrain.data.labelled import Labelled, labelled_source, new_labelled
from dptrain.data.labels import Labels, Outputs
from dptrain.data.people import person_ids, refuse_shared_people
from dptrain.data.rows import Rows
from dptrain.data.source import EncodedSource, NewRows, Request
from dptrain.data.survey import Answers, Unsurveyed
from dptrain.errors import DptrainError
from dptrain.findings import Fault

DEFAULT_SIZE, PRETRAINED_SIZE = 32, 224
_FEWEST_IN_A_TEST_FOLDER = 3  # units, where no setting names that folder
# Folders that name a split, such as train, Testing, test_set or seg_train. The first test name found is used.
_SPLITS = [
    re.compile(rf"(?:[a-z0-9]+[ _-])?(?:{words})(?:[ _-]?(?:set|data|images))?", re.IGNORECASE)
    for words in ("train|training", "test|testing", "val|valid|validation", "dev|eval")
]
# Patterns for dataset.user, matched against a file's path inside its class folder.
_PEOPLE = {"folder": r"^([^/]+)/", "prefix": r"(?:^|/)([^/_]+)_[^/]*$"}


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
        return [
            self.root / name for name in (self.names if rows is None else map(self.names.__getitem__, rows))
        ]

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

    def keys(self) -> Iterator[units.RowKey]:
        """What each file's side is drawn from, and what its copies in the same class have in common."""
        for name, content in zip(self.names, self.contents(), strict=True):
            yield content, content + os.fsencode(name.partition("/")[0])

    def ids(self, setting: str) -> list[str]:
        """The person's id for each file, found in its path as dataset.user (`setting`) says."""
        try:
            pattern = re.compile(_PEOPLE.get(setting, setting))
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
    dataset, findings = request.dataset, list[str]()
    shape = _input_shape(request)
    train_root, test_root = _roots(request, findings)
    share = units.share_held_out(dataset, test_root is not None)
    # A run keeps the rows that it started with, and the first release did not read AVIF.
    suffixes = image_files.SUFFIXES - ({".avif"} if earlier_splits.is_first(request) else set())
    train = _list(train_root, True, findings, suffixes)
    people = None if dataset.ids is None else person_ids(train.ids(dataset.ids), request, findings)
    if dataset.user is None and (setting := person_setting(train.names)) is not None:
        evidence = f"{train_root}: the files' names look like those of people who have several images"
        findings.append(people_question(evidence, setting if setting.isalpha() else shlex.quote(setting)))
    by_name = earlier_splits.is_first(request) or not share  # which opens no file
    keys = units.by_content(map(os.fsencode, train.names)) if by_name else train.keys()
    train_rows, test_rows = units.split_rows(request, share, keys, people, findings, few_distinct=True)
    ours = Labelled(train.labels(dataset.classes), train_rows, people)
    test, theirs = train, Labelled(ours.labels, test_rows, people)
    if test_root is not None:
        test = _list(test_root, True, findings, suffixes)
        if dataset.ids is not None:
            refuse_shared_people(train.ids(dataset.ids), test.ids(dataset.ids), test.where, request, findings)
            people = person_ids(test.ids(dataset.ids), request, [])
        theirs = Labelled(test.labels(), np.arange(len(test.names)), people)
        if dataset.test_path is None and len(set(people or test.names)) < _FEWEST_IN_A_TEST_FOLDER:
            message = (
                f"{test_root} holds so few units that one of them would decide the split: name "
                "it in dataset.test_path, or set dataset.test_share"
            )
            findings.append(Objection(Fault.LEAK, message))
        units.note_shared_rows(train.contents(), test.contents(), findings)

    def encoded(outputs: Outputs, ours: Labelled, theirs: Labelled, _: Answers) -> EncodedSource:
        stream = _too_large(len(ours.rows) + len(theirs.rows), shape, request, findings)
        pixels = Pixels(mean=[image_files.MEAN] * shape[0], std=[image_files.STD] * shape[0])
        return EncodedSource(
            _rows(train, ours, shape, stream, request, findings),
            _rows(test, theirs, shape, stream, request, findings) if len(theirs.rows) else None,
            Encoding(shape, outputs.names, public=list(outputs.public), pixels=pixels),
            findings,
            share,
        )

    return labelled_source(request, ours, theirs, share, findings, encoded)


def read_new(request: Request, encoding: Encoding, path: Path, labelled: bool) -> NewRows:
    """The images below a folder, or a single unlabelled image file, as rows named by their relative paths."""
    path, findings = Path(path), list[str]()
    listing = (
        Listing(path.parent, [path.name])
        if path.is_file() and not labelled
        else _list(path, labelled, findings)
    )
    side = Labelled(listing.labels(), np.arange(len(listing.names)))
    if labelled:
        side = new_labelled(request, encoding, side.labels, len(side.rows), findings)
    stream = _too_large(len(side.rows), encoding.input_shape, request, findings)
    rows = _rows(listing, side, encoding.input_shape, stream, request, findings)
    return NewRows(rows, [listing.names[row] for row in side.rows], findings)


def _rows(
    listing: Listing, side: Labelled, shape: list[int], stream: bool, request: Request, findings: list[str]
) -> Rows:
    inputs = image_files.load(listing.paths(side.rows), shape, stream, request.progress, findings)
    return Rows.of(inputs, None if side.targets is None else side.targets[side.rows], side.users)


def _input_shape(request: Request) -> list[int]:
    dataset = request.dataset
    if dataset.channels == 2:
        raise DptrainError("dataset.channels must be 1 (grey) or 3 (colour)")
    default = (request.model.image_size or PRETRAINED_SIZE) if request.model.kind == "timm" else DEFAULT_SIZE
    return [dataset.channels, *[dataset.image_size or default] * 2]


def _too_large(images: int, shape: list[int], request: Request, findings: list[str]) -> bool:
    gigabytes = images * math.prod(shape) / 1e9
    if gigabytes > request.dataset.memory_gb:
        findings.append(
            f"the images take {gigabytes:.2g} GB, past dataset.memory_gb, so they are read as needed"
        )
    return gigabytes > request.dataset.memory_gb


def _roots(request: Request, findings: list[str]) -> tuple[Path, Path | None]:
    """The training and the test folder. dataset.path may hold both, as train/ and test/ or val/."""
    dataset = request.dataset
    if dataset.path is None:
        raise DptrainError(
            "dataset=image_folder needs dataset.path=FOLDER, with one folder of images a class"
        )
    root, test = Path(dataset.path), Path(dataset.test_path) if dataset.test_path else None
    inside = [entry for entry in _entries(root) if entry.is_dir() and not _hidden(entry)]
    trains, *others = ([entry for entry in inside if split.fullmatch(entry.name)] for split in _SPLITS)
    tests = [entry for group in others for entry in group]
    # CIFAR-100 has a class named "train", so that name alone does not settle it.
    if len(trains) == 1 and len(tests) + 1 == len(inside):
        root = trains[0]
        if test is None and dataset.test_share is None:
            test = next(iter(tests), None)
        findings.append(f"training on {root}" + (f", testing on {test}" if test else ""))
        findings.extend(f"{folder} is not used" for folder in tests if folder != test)
    elif trains and tests and dataset.classes is None:
        raise DptrainError(
            f"{root} holds more than train and test folders: set dataset.path={trains[0]}, "
            "or, if they are all classes, list them in dataset.classes"
        )
    if test is not None and (
        test.resolve().is_relative_to(root.resolve()) or root.resolve().is_relative_to(test.resolve())
    ):
        raise DptrainError("dataset.test_path and dataset.path overlap, so an image would be on both sides")
    return root, test


def _list(
    root: Path, labelled: bool, findings: list[str], suffixes: Set[str] = image_files.SUFFIXES
) -> Listing:
    names, ignored = list[str](), list[str]()
    for name in _walk(root, "", set()):
        suffix = os.path.splitext(name)[1].lower()
        is_image = suffix in suffixes and not _hidden(name.rpartition("/")[2])
        (names if is_image and ("/" in name or not labelled) else ignored).append(name)
    if ignored:
        what = "images in a class folder" if labelled else "images"
        findings.append(f"{root}: ignored {len(ignored):,} file(s) that are not {what}, such as {ignored[0]}")
    if not names:
        where = " in class folders, as in FOLDER/CLASS/IMAGE.png" if labelled else ""
        raise DptrainError(f"{root} has no images{where}; {image_files.FORMAT_NAMES} are read")
    if labelled:
        used = {name.partition("/")[0] for name in names}
        for entry in _entries(root):
            if entry.is_dir() and entry.name not in used and not _hidden(entry):
                findings.append(f"{entry} has no images, so it gives no class")
    return Listing(root, names)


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
