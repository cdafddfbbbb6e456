"""dataset=image_folder: image files, in one folder for each class or listed in a manifest."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dptrain.config.schema import DatasetConfig
from dptrain.data import earlier_splits, overlap, split
from dptrain.data.encoding import Encoding, Pixels
from dptrain.data.images import image_ids, image_labels, listed_sides, windowing
from dptrain.data.images.decoding_images import BY_FILE, View
from dptrain.data.images.image_source import Images, ImageSide, with_window
from dptrain.data.images.listings import Formats, Listing
from dptrain.data.images.manifests import CLASS_FOLDER, user_column
from dptrain.data.images.pictures import MEAN, STD, Pictures
from dptrain.data.images.scans import Window
from dptrain.data.images.side_folders import side_folders
from dptrain.data.labelled import Labelled, labelled_source, new_labelled
from dptrain.data.labels import Outputs
from dptrain.data.people import person_ids, person_numbers, refuse_shared_people
from dptrain.data.records.group_settings import trained_columns
from dptrain.data.records.grouped import with_groups
from dptrain.data.records.label_columns import as_targets
from dptrain.data.rows import Origin, Rows
from dptrain.data.source import NewRows, Request
from dptrain.data.survey import Answers, Unsurveyed
from dptrain.errors import DptrainError
from dptrain.findings import Fault, Finding, raise_objections
from dptrain.findings.about_cells import IncompleteRows, ManyIncompleteRows
from dptrain.findings.about_images import FileNotFound, ImageNotRead, ManyUnlistedImages, ManyUnreadFormats
from dptrain.findings.about_rows import ImagesStreamed, TinyTestFolder

DEFAULT_SIZE = 32
PRETRAINED_SIZE = 224
_FEWEST_IN_A_TEST_FOLDER = 3  # units, where no setting names that folder
_OF_A_MANIFEST = ("image", "label")  # keys of `dataset`


class _Files(NamedTuple):
    """The usable files of a folder or a manifest."""

    listing: Listing
    ids: list[str] | None  # as they are spelled; None without dataset.user
    findings: list[Finding]


class _Choice(NamedTuple):
    """A run's window, as far as it is known before any noise is drawn."""

    window: Window | str | None
    is_estimated: bool  # if so, `window` is only that of the first look at the files
    findings: list[Finding]


def read(request: Request) -> Unsurveyed:
    """The images of dataset.path with their labels, as training and test rows."""
    dataset = request.dataset
    view = View(_input_shape(request), _known_window(request))
    train_place, test_place, findings = side_folders(dataset)
    share = split.share_held_out(dataset, has_test_set=test_place is not None)
    train = _usable_files(train_place, request)
    _refuse_idle_settings(train.listing, dataset)
    people, about_people = _people(train, request)
    if earlier_splits.is_first(request) or not share:
        keys = split.by_content(map(os.fsencode, train.listing.names))  # this opens no file
    else:
        manifest = train.listing.manifest
        keys = train.listing.keys([] if manifest is None else trained_columns(manifest, request))
    rows = split.split_rows(request, share, keys, people, few_distinct=True)
    labels, about_labels = image_labels.labels_of(train.listing, request, dataset.classes)
    findings += [*train.findings, *about_people, *rows.findings, *about_labels]

    train_side = Labelled(labels, rows.train, people)
    test = train
    test_side = Labelled(labels, rows.test, people)
    if test_place is not None:
        test = _usable_files(test_place, request)
        test_side, about_test = _separate_test_side(train, test, request)
        findings += [*test.findings, *about_test]

    in_memory, about_memory = _fit_in_memory(len(train_side.rows) + len(test_side.rows), view, dataset)
    training = Pictures.load(train.listing.paths(train_side.rows), view, in_memory, request.progress)
    choice = _choose_window(training, person_numbers(people, train_side.rows), request)
    if choice.is_estimated:  # The bytes that were seen through another window would only take up memory.
        training = replace(training, pixels=None)
    keeps_test = in_memory and not choice.is_estimated
    testing = Pictures.load(test.listing.paths(test_side.rows), view, keeps_test, request.progress)
    findings += [*about_memory, *training.findings, *testing.findings, *choice.findings]
    scales = image_labels.target_scales(train.listing, request)

    def encoded(outputs: Outputs, fitting_train: Labelled, fitting_test: Labelled, _: Answers) -> Images:
        channels = view.shape[0]
        public = [*outputs.public, windowing.PUBLIC] if choice.is_estimated else list(outputs.public)
        pixels = Pixels(mean=[MEAN] * channels, std=[STD] * channels)
        return Images(
            request,
            with_window(Encoding(view.shape, outputs.names, public=public, pixels=pixels), choice.window),
            ImageSide(training, train_side, fitting_train),
            ImageSide(testing, test_side, fitting_test, test.listing.manifest),
            estimates_window=choice.is_estimated,
            target_scales=scales,
            in_memory=in_memory,
            held_out=share,
            findings=[],
        )

    data = labelled_source(request, train_side, test_side, share, findings, encoded)
    is_undeclared = choice.is_estimated or scales.unknown > 0
    data = replace(data, needs_statistics=is_undeclared and dataset.statistics_share > 0)
    if dataset.groups in (None, [], {}):
        return data
    origins = _origin(train.listing, train_side.rows), _origin(test.listing, test_side.rows)
    return with_groups(data, request, *origins, _roles(train.listing, dataset))


def _origin(listing: Listing, rows: np.ndarray) -> Origin:
    """Some rows of the manifest, which dataset.groups needs."""
    if listing.manifest is None:
        raise DptrainError(
            f"dataset.groups names columns of a manifest, and {listing.root} holds no metadata.csv: list the "
            "images in one"
        )
    return Origin(listing.manifest, rows)


def _roles(listing: Listing, dataset: DatasetConfig) -> dict[int, str]:
    """By the manifest's column, the key of `dataset` that names it."""
    roles = dict.fromkeys(listing.label_columns, "label")
    for column, key in ((listing.file_column, "image"), (user_column(listing.manifest, dataset.ids), "user")):
        if column is not None:
            roles[column] = key
    return roles


def needs_statistics(request: Request) -> bool | None:
    """Whether a window or a target's scale is estimated. That takes the files to tell, if there are any."""
    return False if request.dataset.path is None else None


def goes_by_patients(dataset: DatasetConfig) -> bool:
    """Whether the training files are DICOM, whose PatientID can stand for the person without a setting."""
    place, _, _ = side_folders(dataset)
    listing, _ = listed_sides.list_labelled(place, dataset, Formats(), _parent(place, dataset))
    return image_ids.goes_by_patients(listing.only(~listed_sides.missing_files(listing)), dataset)


def read_new(request: Request, encoding: Encoding, path: Path, labelled: bool) -> NewRows:
    """The images of a folder or a manifest, or a single unlabelled one, as rows named by their paths."""
    dataset = request.dataset
    window = windowing.saved(encoding)
    declared = windowing.declared(dataset.window)
    if declared is not None and declared != window:
        if window not in (None, BY_FILE):
            raise DptrainError("dataset.window cannot change, since the model knows scans through its own")
        window = declared
    formats = _formats(window)
    targets = None
    if labelled:
        listing, findings = _labelled_to_score(Path(path), request, formats)
        labels, about_quantities = image_labels.labels_of(listing, request, declared=None)
        side, about_labels = new_labelled(request, encoding, labels, len(listing.names))
        findings += [*about_quantities, *about_labels]
        listing = listing.only(np.isin(np.arange(len(listing.names)), side.rows))
        if side.targets is not None:
            targets = as_targets(side.targets[side.rows].numpy(), encoding)
    else:
        listing, findings = listed_sides.list_unlabelled(Path(path), dataset, formats)
        if listing.manifest is not None:
            findings += listing.manifest.findings

    view = View(encoding.input_shape, window)
    in_memory, about_memory = _fit_in_memory(len(listing.names), view, dataset)
    pictures = Pictures.load(listing.paths(), view, in_memory, request.progress, strict=False)
    unread = _unread(listing, pictures, is_declared=dataset.window is not None)
    findings += [*about_memory, *pictures.findings]
    findings += windowing.about_scans(pictures, window, is_declared=dataset.window is not None)
    every_row = np.arange(len(listing.names))
    origin = None if listing.manifest is None else Origin(listing.manifest, every_row)
    rows = replace(Rows.of(pictures.column(every_row, dataset.workers), targets), origin=origin)
    return NewRows(rows, listing.names, findings, listing.manifest, unread)


def _labelled_to_score(place: Path, request: Request, formats: Formats) -> tuple[Listing, list[Finding]]:
    """Rows without a label stop no evaluation. They are left out, and one finding counts them all."""
    whole, about_files = listed_sides.list_labelled(place, request.dataset, formats)
    listing, about_rows = image_labels.with_labels(whole, request, needs_person=False)
    about_left_out = (IncompleteRows, ManyIncompleteRows, ManyUnlistedImages, ManyUnreadFormats)
    findings = [finding for finding in about_files + about_rows if not isinstance(finding, about_left_out)]
    first = next((finding for finding in about_rows if isinstance(finding, IncompleteRows)), None)
    if first is not None:
        findings.append(
            replace(first, cells=replace(first.cells, count=len(whole.names) - len(listing.names)))
        )
    return listing, findings


def _unread(listing: Listing, pictures: Pictures, is_declared: bool) -> dict[int, list[Finding]]:
    """Why each row that must get no score gets none."""
    unread: dict[int, list[Finding]] = {row: [ImageNotRead(why)] for row, why in pictures.failures.items()}
    for row in np.flatnonzero(listed_sides.missing_files(listing)).tolist():
        unread[row] = [FileNotFound(listing.names[row], listing.root)]
    window = pictures.view.window
    if isinstance(window, Window):
        for row in np.flatnonzero(windowing.unsuited(pictures, window, is_declared)).tolist():
            unread[row] = [windowing.outside(pictures, [row], window)]
    return unread


def _known_window(request: Request) -> Window | str | None:
    """The window of the saved run, the declared one, or that of the starting weights."""
    if request.saved is not None:
        return windowing.saved(request.saved)
    inherited = None if request.earlier is None else windowing.saved(request.earlier)
    return windowing.declared(request.dataset.window) or inherited or BY_FILE


def _choose_window(training: Pictures, users: np.ndarray | None, request: Request) -> _Choice:
    dataset = request.dataset
    window = training.view.window
    if request.saved is not None:
        return _Choice(window, False, [])
    if window != BY_FILE:
        assert window is not None
        return _Choice(window, False, windowing.object_to_known(training, window, dataset.window is not None))
    is_needed, findings = windowing.are_needed(training, users)
    if not is_needed:
        return _Choice(window, False, findings)
    makes_class_tasks = request.objective.tests_on_new_classes and dataset.ids is None
    if request.earlier is not None or makes_class_tasks or not dataset.statistics_share:
        # These runs have no budget for an estimate.
        return _Choice(windowing.estimated(training, users, tally=None), False, findings)
    return _Choice(window, True, [*windowing.object_to_mixed_scales(training, users), *findings])


def _formats(window: Window | str | None) -> Formats:
    """A run from before there were windows knew neither DICOM nor manifests."""
    return Formats(dicom=window is not None, finds_manifests=window is not None)


def _parent(place: Path, dataset: DatasetConfig) -> Path | None:
    """dataset.path, if `place` is a folder in it such as train/."""
    return place.parent if place.parent == Path(str(dataset.path)) else None


def _usable_files(place: Path, request: Request) -> _Files:
    """The files that exist and have their label and their person."""
    dataset = request.dataset
    formats = _formats(_known_window(request))
    if earlier_splits.is_first(request):  # a run keeps its rows, and the first release did not read AVIF
        formats = formats._replace(suffixes=formats.suffixes - {".avif"})
    listing, findings = listed_sides.list_labelled(place, dataset, formats, _parent(place, dataset))
    listing, about_rows = image_labels.with_labels(listing, request, needs_person=True)
    listing, about_files = listed_sides.with_each_file_once(listing, dataset)
    findings = [*about_files, *findings, *about_rows]
    ids = None
    if dataset.ids is not None and listing.names:
        listing, ids, about_ids = image_ids.with_ids(listing, dataset.ids)
        findings += about_ids
    if not listing.names or (ids is not None and len(set(ids)) == 1):  # An objection may say why.
        raise_objections(findings, [Fault.LOSS])
    return _Files(listing, ids, findings)


def _refuse_idle_settings(listing: Listing, dataset: DatasetConfig) -> None:
    if listing.manifest is None:
        for key in _OF_A_MANIFEST:
            if getattr(dataset, key) not in (None, CLASS_FOLDER):
                raise DptrainError(
                    f"dataset.{key} names a column of a manifest, and {listing.root} holds no metadata.csv: "
                    "set dataset.path to the manifest"
                )


def _people(train: _Files, request: Request) -> tuple[list[str] | None, list[Finding]]:
    """Each training image's person. Without dataset.user, an objection if people seem to repeat."""
    if train.ids is not None:
        return person_ids(train.ids, request)
    if request.dataset.user is None:
        return None, image_ids.ask_about_people(train.listing, request.dataset)
    return None, []


def _separate_test_side(train: _Files, test: _Files, request: Request) -> tuple[Labelled, list[Finding]]:
    """All the images of a test folder or manifest, which must have none of the training people."""
    listing = test.listing
    labels, findings = image_labels.labels_of(listing, request, declared=None)
    people = None
    if train.ids is not None and test.ids is not None:
        findings += refuse_shared_people(train.ids, test.ids, listing.where, request)
        people, _ = person_ids(test.ids, request)
    units = len(listing.names) if people is None else len(set(people))
    if request.dataset.test_path is None and units < _FEWEST_IN_A_TEST_FOLDER:
        findings.append(TinyTestFolder(listing.root))
    findings += overlap.shared_rows(train.listing.contents(), listing.contents())
    return Labelled(labels, np.arange(len(listing.names)), people), findings


def _fit_in_memory(count: int, view: View, dataset: DatasetConfig) -> tuple[bool, list[Finding]]:
    """Whether so many pictures are kept in memory, with a remark if they are not."""
    gigabytes = count * math.prod(view.shape) / 1e9
    if gigabytes > dataset.memory_gb:
        return False, [ImagesStreamed(gigabytes)]
    return True, []


def _input_shape(request: Request) -> list[int]:
    dataset = request.dataset
    if dataset.channels == 2:
        raise DptrainError("dataset.channels must be 1 (grey) or 3 (colour)")
    default = DEFAULT_SIZE
    if request.model.kind == "timm":
        default = request.model.image_size or PRETRAINED_SIZE
    size = dataset.image_size or default
    return [dataset.channels, size, size]
