"""dataset=custom: a user's torch Dataset, a Hugging Face Dataset, or any list of items."""

import random
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dptrain.data import earlier_splits, split
from dptrain.data.encoding import FIRST_READING, Encoding
from dptrain.data.estimates import lengths
from dptrain.data.items import item_ids, item_labels, length_checks, subsets
from dptrain.data.items.item_tensors import ItemReader
from dptrain.data.items.scan import Scan, first_item, scan
from dptrain.data.labelled import Labelled, labelled_source, new_labelled
from dptrain.data.labels import Labels, Outputs, are_numbered
from dptrain.data.people import person_ids, person_numbers, refuse_shared_people
from dptrain.data.source import EncodedSource, NewRows, Request, Source
from dptrain.data.structure import Structure
from dptrain.data.survey import CLASSES, Answers, Unsurveyed
from dptrain.errors import DptrainError, brief
from dptrain.findings import Finding
from dptrain.findings.about_rows import ItemsFetched, ReorderedKeys, UnusedSplits
from dptrain.formats.given_rows import GivenRows
from dptrain.privacy.randomness import generators_restored
from dptrain.usercode import call_target

TAKES_GIVEN_ROWS = True
_TRAINING = "the training Dataset"
_TEST = "the test Dataset"


@dataclass(frozen=True)
class ForModel:
    """Datasets that a Python caller gave together with a model."""

    data: Any
    output_count: Callable[[Encoding], int | None]  # the model's, on made-up rows of that encoding


def read(request: Request) -> Unsurveyed:
    """The rows of what dataset.target returns."""
    return from_datasets(request, _load("dataset.target", request.dataset.target))


class _Side(NamedTuple):
    """All the items of a Dataset, and the rows of it that are on one side."""

    items: Scan
    rows: np.ndarray
    people: list[str] | None  # of all its items


def from_datasets(request: Request, data: Any) -> Unsurveyed:
    """The rows of a Dataset, or of a (train, test) pair of them. Either may be inside a ForModel."""
    train_data, test_data, findings = _pair(data.data if isinstance(data, ForModel) else data)
    share = split.share_held_out(request.dataset, has_test_set=test_data is not None)
    train, test, about_items = _sides(request, train_data, test_data, share)
    findings += about_items
    separate = test_data is not None
    owners = person_numbers(train.people)
    scans = [train.items, test.items] if separate else [train.items]
    findings += length_checks.object_to_padding(scans, [owners, person_numbers(test.people)])
    length_checks.refuse_varying_input(scans, request)

    labels = item_labels.training_labels(train.items, train.items.reader.structure, request)
    if request.saved is None:
        item_labels.check_class_list(labels, request)
    test_labels = _test_labels(test.items, labels, request) if separate else labels
    unsurveyed = labelled_source(
        request,
        Labelled(labels, train.rows, train.people),
        Labelled(test_labels, test.rows, test.people),
        share,
        findings,
        encoder=partial(_encoded, request, train.items, test.items, share),
        questions=lengths.length_question(train.items, train.rows, request),
    )
    # Under meta-learning a model may have spare outputs, so there the labels would decide what is saved.
    if not isinstance(data, ForModel) or request.objective.tests_on_new_classes:
        return unsurveyed

    def settled(answers: Answers) -> Source:
        """The caller's model shows how many classes there are, if the survey missed the highest."""
        if item_labels.lacks_numbered_classes(answers, labels):
            structure = lengths.with_varying_lengths(train.items, owners, answers, request.saved)
            count = data.output_count(_encoding(request, structure, Outputs([])))
            answers = item_labels.with_a_class_for_each_output(answers, labels, count)
        return unsurveyed.settled(answers)

    return replace(unsurveyed, settled=settled)


def _sides(
    request: Request, train_data: Any, test_data: Any, share: float
) -> tuple[_Side, _Side, list[Finding]]:
    """Read and check every item, and find the training and the test side."""
    dataset = request.dataset
    may_sample = not share and dataset.ids is None and not request.objective.tests_on_new_classes
    items = _scanned(train_data, _TRAINING, partial(_first_reader, train_data, request), request, may_sample)
    findings = items.findings
    if objection := subsets.object_to_a_split_by_position(train_data, test_data):
        findings.append(objection)
    ids = item_ids.spelled_ids(items, dataset)
    people = None
    if ids is not None:
        people, about_ids = person_ids(ids, request)
        findings += about_ids
    if dataset.user is None:
        findings += item_ids.ask_about_people(items)
    if items.reordered is not None:
        findings.append(ReorderedKeys(items.where(items.reordered)))
    if items.random and share and people is None and not items.repeats():
        raise DptrainError(
            "the Dataset's items are random and cannot be split by their content: give a (train, test) "
            "pair of separate Datasets, name the items' people in dataset.user, or set dataset.test_share=0"
        )

    rows = split.split_rows(request, share, _split_keys(items, request), people)
    findings += rows.findings
    if test_data is None:
        test = _Side(items, rows.test, people)
    else:
        test, about_test = _separate_test_side(request, test_data, items, ids)
        findings += about_test
    if items.kept is None:
        findings.append(ItemsFetched(items.random))
    return _Side(items, rows.train, people), test, findings


def _separate_test_side(
    request: Request, data: Any, train: Scan, train_ids: list[str] | None
) -> tuple[_Side, list[Finding]]:
    """All the items of a test Dataset, which must have none of the training people."""
    dataset = request.dataset
    items = _scan(data, _TEST, train.reader, request)
    findings: list[Finding] = []
    people = None
    if train_ids is not None:
        ids = item_ids.spelled_ids(items, dataset)
        if ids is None:
            raise DptrainError(f"dataset.user={dataset.user}: {_TEST} needs the ids that {_TRAINING} has")
        findings += refuse_shared_people(train_ids, ids, items.where, request)
        people, _ = person_ids(ids, request)
    findings += subsets.shared_items(train, items)
    return _Side(items, np.arange(len(items)), people), findings


def _test_labels(items: Scan, training: Labels, request: Request) -> Labels:
    """A label's number means the same on both sides, unless both have names to match the classes by."""
    labels = item_labels.labels_of(items, items.reader.structure, request)
    if training.class_names and labels.class_names:
        return labels
    return replace(labels, class_names=training.class_names)


def _encoded(
    request: Request,
    train: Scan,
    test: Scan,
    share: float,
    outputs: Outputs,
    train_side: Labelled,
    test_side: Labelled,
    answers: Answers,
) -> EncodedSource:
    """The Source. The last four arguments are an Encoder's. Without a test Dataset, `test` is `train`."""
    owners = person_numbers(train_side.people)
    structure = lengths.with_varying_lengths(train, owners, answers, request.saved)
    if answers.get(CLASSES) is None:
        # The outputs may follow from the label's length, which is only now known.
        outputs = request.objective.name_outputs(item_labels.training_labels(train, structure, request))
    lists_differ = train_side.labels.class_names not in (None, test_side.labels.class_names)
    may_differ = request.objective.tests_on_new_classes and train_side.people is None
    if lists_differ and are_numbered(outputs.names) and not may_differ:
        raise DptrainError(
            f"{_TEST} lists other classes than {_TRAINING}, or in another order: make them alike"
        )

    fits, findings = length_checks.of_saved_lengths(train, structure, owners)
    train_side = train_side.only(fits)
    if test is not train:
        fits, about_test = length_checks.of_saved_lengths(test, structure, person_numbers(test_side.people))
        findings += about_test
    test_side = test_side.only(fits)
    training = train.rows(structure.specs, train_side.rows, train_side.targets, train_side.users)
    testing = None
    if len(test_side.rows):
        testing = test.rows(structure.specs, test_side.rows, test_side.targets, test_side.users)
    return EncodedSource(training, testing, _encoding(request, structure, outputs), findings, held_out=share)


def read_new(request: Request, encoding: Encoding, path: Path | GivenRows, labelled: bool) -> NewRows:
    """`path` is FILE.py:NAME, or the items themselves. Of a (train, test) pair, the test Dataset is read."""
    data = path.rows if isinstance(path, GivenRows) else _load("INPUT", str(path))
    train, test, _ = _pair(data)
    structure = encoding.structure
    of_one_length = {spec.path for spec in structure.specs if None not in spec.shape}

    def reader(whole: set[str]) -> ItemReader:
        return ItemReader(structure, request, labelled, whole | of_one_length)

    items = _scanned(train if test is None else test, str(path), reader, request)
    for spec in structure.specs:
        row = None if None in spec.shape else items.first_unlike(spec)
        if row is not None:
            raise DptrainError(
                f"{items.where(row)} has inputs of length {items.lengths[spec.name][row]} in its part "
                f"{spec.path}; the model takes {spec.shape}"
            )
    if not labelled:
        return NewRows(items.rows(structure.specs, np.arange(len(items)), targets=None))
    side, findings = new_labelled(
        request, encoding, item_labels.labels_of(items, structure, request), len(items)
    )
    return NewRows(items.rows(structure.specs, side.rows, side.targets), findings=findings)


def _first_reader(data: Any, request: Request, whole: set[str]) -> ItemReader:
    """A reader of items like the first training item."""
    try:
        return ItemReader.from_first_item(first_item(data, _TRAINING), request, whole)
    except DptrainError:
        raise
    except Exception as error:  # a part may be lazy, as an image is, and fail only now
        raise DptrainError(
            f"{_TRAINING}, item 0 is not a tensor, or a tuple or dict of tensors and numbers: {brief(error)}"
        ) from error


def _scanned(
    data: Any,
    title: str,
    reader: Callable[[set[str]], ItemReader],
    request: Request,
    may_sample: bool = False,
) -> Scan:
    """Read every item. `reader` is given the parts that it must not cut with an attention mask.

    A part that is as long as the mask is cut like it. But it may have that length by chance, which the first
    item need not show. So if any item does, all are read again with that part kept whole.
    """
    items = _scan(data, title, reader(set()), request, may_sample)
    whole = set(items.unlike_the_mask)
    if not whole.issubset(items.reader.whole):
        return _scan(data, title, reader(whole), request)
    return items


def _scan(data: Any, title: str, reader: ItemReader, request: Request, may_sample: bool = False) -> Scan:
    dataset = request.dataset
    with_all_threads = request.reading == FIRST_READING
    return scan(
        data,
        title,
        reader,
        dataset.memory_gb,
        request.progress,
        dataset.workers,
        may_sample,
        with_all_threads,
    )


def _split_keys(items: Scan, request: Request) -> Iterable[split.RowKey]:
    """What each item's side is drawn from, and what its copies have in common.

    A label's number may follow from which classes the other items have, if the Dataset lists them. Then a
    side is drawn from the class's name, or from the inputs alone.
    """
    names = item_labels.class_names(items)
    if earlier_splits.by_parsed_values(request):
        return split.by_content(items.keys)
    if earlier_splits.leaves_classes_out(request):
        return zip(items.input_keys, items.keys, strict=True)
    if names is None:
        return split.by_content(items.keys)
    by_number = dict(enumerate(names))
    classes = (by_number.get(label, "") if isinstance(label, int) else "" for label in items.labels)
    side_keys = (
        key + name.encode(errors="replace") for key, name in zip(items.input_keys, classes, strict=True)
    )
    return zip(side_keys, items.keys, strict=True)


def _load(key: str, target: str | None) -> Any:
    """Under a fixed seed, so that a random split is the same on every rank and after a resume."""
    with generators_restored():
        for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            seed(0)
        return call_target(key, target)


def _pair(data: Any) -> tuple[Any, Any, list[Finding]]:
    """The training Dataset, the test Dataset or None, and a remark on any others."""
    if isinstance(data, Mapping) and "train" in data:  # as in a Hugging Face DatasetDict
        test = next((name for name in ("test", "validation") if name in data), None)
        unused = tuple(str(name) for name in data if name not in ("train", test))
        findings: list[Finding] = [UnusedSplits(unused)] if unused else []
        return data["train"], data.get(test), findings
    if isinstance(data, list) and data and all(isinstance(part, Dataset) for part in data):
        data = tuple(data)  # as random_split returns them
    if not isinstance(data, tuple):
        return data, None, []
    if len(data) != 2 or isinstance(data[0], Tensor | np.ndarray):
        raise DptrainError(
            "give a Dataset or a (train, test) pair of them; TensorDataset(x, y) wraps tensors"
        )
    return data[0], data[1], []


def _encoding(request: Request, structure: Structure, outputs: Outputs) -> Encoding:
    first = next(spec for spec in structure.specs if spec.path not in (structure.person, structure.label))
    shape = [-1 if size is None else size for size in first.shape]
    tokens = 0 if first.dtype == "int64" else None  # the largest token is private
    encoding = Encoding(shape, outputs.names, tokens, public=["the shape of an input", *outputs.public])
    if structure == encoding.structure:
        return encoding
    public = "the parts of an item, with their names, types and shapes, and whether their lengths vary"
    return replace(encoding, public=[public, *outputs.public], items=structure)
