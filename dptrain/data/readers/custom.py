"""dataset=custom: a user's torch Dataset, a Hugging Face Dataset, or any list of items."""

import random
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dptrain.data import earlier_splits, split
from dptrain.data.caveats import Objection
from dptrain.data.encoding import Encoding
from dptrain.data.estimates import lengths
from dptrain.data.items import item_ids, subsets
from dptrain.data.items.item_tensors import ItemReader
from dptrain.data.items.scan import Scan, first_item, scan
from dptrain.data.labelled import Labelled, labelled_source, new_labelled
from dptrain.data.labels import Labels, Outputs, are_numbered, declared_classes, sorted_classes
from dptrain.data.people import person_ids, person_numbers, refuse_shared_people
from dptrain.data.rows import TARGET
from dptrain.data.source import EncodedSource, NewRows, Request, Source
from dptrain.data.structure import Structure
from dptrain.data.survey import CLASSES, Answers, Unsurveyed
from dptrain.errors import DptrainError, brief
from dptrain.findings import Fault
from dptrain.formats.given_rows import GivenRows
from dptrain.privacy.randomness import generators_restored
from dptrain.user_text import fold
from dptrain.usercode import call_target

TAKES_GIVEN_ROWS = True
_TRAINING, _TEST = "the training Dataset", "the test Dataset"


@dataclass(frozen=True)
class ForModel:
    """Datasets that a Python caller gave together with a model."""

    data: Any
    output_count: Callable[[Encoding], int | None]  # the model's, on made-up rows of that encoding


def read(request: Request) -> Unsurveyed:
    """The rows of what dataset.target returns."""
    return from_datasets(request, _load("dataset.target", request.dataset.target))


def from_datasets(request: Request, data: Any) -> Unsurveyed:
    """The rows of a Dataset, or of a (train, test) pair of them. Either may be inside a ForModel."""
    dataset, findings = request.dataset, list[str]()
    train_data, test_data = _pair(data.data if isinstance(data, ForModel) else data, findings)
    share = split.share_held_out(dataset, test_data is not None)
    train = test = _scanned(
        train_data, _TRAINING, partial(_first_reader, train_data, request, findings), request
    )
    reader = train.reader
    findings.extend(train.findings)
    subsets.object_to_a_split_by_position(train_data, test_data, findings)
    ids = item_ids.spelled_ids(train, dataset)
    people = None if ids is None else person_ids(ids, request, findings)
    if dataset.user is None:
        item_ids.ask_about_people(train, findings)
    if train.reordered is not None:
        message = (
            f"{train.where(train.reordered)} has its keys in another order than item 0, whose order would be "
            "saved: give them in one order"
        )
        findings.append(Objection(Fault.LEAK, message))
    if train.random and share and people is None and not train.repeats():
        raise DptrainError(
            "the Dataset's items are random and cannot be split by their content: give a (train, test) "
            "pair of separate Datasets, name the items' people in dataset.user, or set dataset.test_share=0"
        )
    train_rows, test_rows = split.split_rows(request, share, _split_keys(train, request), people, findings)
    test_people = people
    if test_data is not None:
        test = scan(test_data, _TEST, reader, dataset.memory_gb, request.progress)
        test_rows = np.arange(len(test))
        if ids is not None:
            test_ids = item_ids.spelled_ids(test, dataset)
            if test_ids is None:
                raise DptrainError(f"dataset.user={dataset.user}: {_TEST} needs the ids that {_TRAINING} has")
            refuse_shared_people(ids, test_ids, test.where, request, findings)
            test_people = person_ids(test_ids, request, [])
        subsets.note_shared_items(train, test, findings)
    if train.kept is None:
        reason = "are random" if train.random else "are past dataset.memory_gb"
        findings.append(f"the Dataset's items {reason}, so they are fetched again for each batch")

    scans = [train] if test is train else [train, test]
    lengths.object_to_padding(scans, [person_numbers(people), person_numbers(test_people)], findings)
    lengths.refuse_varying_input(scans, request)
    new_classes = request.objective.tests_on_new_classes and people is None

    def encoded(outputs: Outputs, ours: Labelled, theirs: Labelled, answers: Answers) -> EncodedSource:
        structure = lengths.with_varying_lengths(train, person_numbers(people), answers, request.saved)
        if answers.get(CLASSES) is None:  # they may follow the label's length
            outputs = request.objective.name_outputs(_training_labels(train, structure, request))
        listed = ours.labels.class_names
        if (
            are_numbered(outputs.names)
            and listed not in (None, theirs.labels.class_names)
            and not new_classes
        ):
            raise DptrainError(
                f"{_TEST} lists other classes than {_TRAINING}, or in another order: make them alike"
            )
        fits = [
            lengths.of_saved_lengths(items, structure, person_numbers(side.people), findings)
            for items, side in zip(scans, (ours, theirs), strict=False)
        ]
        ours, theirs = ours.only(fits[0]), theirs.only(fits[-1])
        return EncodedSource(
            train.rows(structure.specs, ours.rows, ours.targets, ours.users),
            test.rows(structure.specs, theirs.rows, theirs.targets, theirs.users)
            if len(theirs.rows)
            else None,
            _encoding(request, structure, outputs),
            findings,
            share,
        )

    labels = [_training_labels(train, reader.structure, request)]
    if request.saved is None:
        _check_class_list(labels[0], request)
    if test is not train:  # numbers mean the same on both sides, unless both have names to match them by
        theirs = _labels(test, reader.structure, request)
        names = labels[0].class_names and (theirs.class_names or labels[0].class_names)
        labels.append(replace(theirs, class_names=names))
    sides = Labelled(labels[0], train_rows, people), Labelled(labels[-1], test_rows, test_people)
    asked = lengths.length_question(train, train_rows, request)
    found = labelled_source(request, *sides, share, findings, encoded, asked)
    # Under meta-learning a model may have spare outputs, so there the labels would decide what is saved.
    if not isinstance(data, ForModel) or request.objective.tests_on_new_classes:
        return found

    def settled(answers: Answers) -> Source:
        if _lacks_numbered_classes(answers, labels[0]):
            structure = lengths.with_varying_lengths(train, person_numbers(people), answers, request.saved)
            count = data.output_count(_encoding(request, structure, Outputs([])))
            answers = _with_a_class_for_each_output(answers, labels[0], count)
        return found.settled(answers)

    return replace(found, settled=settled)


def read_new(request: Request, encoding: Encoding, path: Path | GivenRows, labelled: bool) -> NewRows:
    """`path` is FILE.py:NAME, or the items themselves. Of a (train, test) pair, the test Dataset is read."""
    train, test = _pair(path.rows if isinstance(path, GivenRows) else _load("INPUT", str(path)), [])
    structure = encoding.structure
    of_one_length = {spec.path for spec in structure.specs if None not in spec.shape}

    def reader(whole: set[str]) -> ItemReader:
        return ItemReader(structure, request, labelled, whole | of_one_length)

    items = _scanned(train if test is None else test, str(path), reader, request)
    for spec in structure.specs:
        if None not in spec.shape and (row := items.first_unlike(spec)) is not None:
            raise DptrainError(
                f"{items.where(row)} has inputs of length {items.lengths[spec.name][row]} in its part "
                f"{spec.path}; the model takes {spec.shape}"
            )
    if not labelled:
        return NewRows(items.rows(structure.specs, np.arange(len(items)), None))
    findings = list[str]()
    found = new_labelled(request, encoding, _labels(items, structure, request), len(items), findings)
    return NewRows(items.rows(structure.specs, found.rows, found.targets), findings=findings)


def _first_reader(data: Any, request: Request, findings: list[str], whole: set[str]) -> ItemReader:
    """A reader of items like the first training item."""
    try:
        return ItemReader.like(first_item(data, _TRAINING), request, findings, whole)
    except DptrainError:
        raise
    except Exception as error:  # a part may be lazy, as an image is, and fail only now
        raise DptrainError(
            f"{_TRAINING}, item 0 is not a tensor, or a tuple or dict of tensors and numbers: {brief(error)}"
        ) from error


def _scanned(data: Any, title: str, reader: Callable[[set[str]], ItemReader], request: Request) -> Scan:
    """Read every item. `reader` is given the parts that it must not cut with an attention mask.

    A part can be as long as the padded text by chance. One item need not show that, so if any does, all are
    read again, unless the reader kept that part whole already.
    """
    found = scan(data, title, reader(set()), request.dataset.memory_gb, request.progress)
    whole = set(found.unlike_the_mask)
    if not whole.issubset(found.reader.whole):
        return scan(data, title, reader(whole), request.dataset.memory_gb, request.progress)
    return found


def _split_keys(items: Scan, request: Request) -> Iterable[split.RowKey]:
    """What each item's side is drawn from, and what its copies have in common.

    A label's number may follow from which classes the other items have, if the Dataset lists them. Then a
    side is drawn from the class's name, or from the inputs alone.
    """
    names = _class_names(items)
    if earlier_splits.by_parsed_values(request):
        return split.by_content(items.keys)
    if earlier_splits.leaves_classes_out(request):
        return zip(items.input_keys, items.keys, strict=True)
    if names is None:
        return split.by_content(items.keys)
    by_number = dict(enumerate(names))
    classes = (by_number.get(label, "") if isinstance(label, int) else "" for label in items.labels)
    coins = (key + name.encode(errors="replace") for key, name in zip(items.input_keys, classes, strict=True))
    return zip(coins, items.keys, strict=True)


def _load(key: str, target: str | None) -> Any:
    """Under a fixed seed, so that a random split is the same on every rank and after a resume."""
    with generators_restored():
        for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            seed(0)
        return call_target(key, target)


def _pair(data: Any, findings: list[str]) -> tuple[Any, Any]:
    """The training Dataset, and the test Dataset or None."""
    if isinstance(data, Mapping) and "train" in data:  # as in a Hugging Face DatasetDict
        test = next((name for name in ("test", "validation") if name in data), None)
        if unused := [str(name) for name in data if name not in ("train", test)]:
            findings.append(f"these splits are not used: {', '.join(unused)}")
        return data["train"], data.get(test)
    if isinstance(data, list) and data and all(isinstance(part, Dataset) for part in data):
        data = tuple(data)  # as random_split returns them
    if not isinstance(data, tuple):
        return data, None
    if len(data) != 2 or isinstance(data[0], Tensor | np.ndarray):
        raise DptrainError(
            "give a Dataset or a (train, test) pair of them; TensorDataset(x, y) wraps tensors"
        )
    return data


def _encoding(request: Request, structure: Structure, outputs: Outputs) -> Encoding:
    first = next(spec for spec in structure.specs if spec.path not in (structure.person, structure.label))
    shape = [-1 if size is None else size for size in first.shape]
    tokens = 0 if first.dtype == "int64" else None  # the largest token is private
    encoding = Encoding(shape, outputs.names, tokens, public=["the shape of an input", *outputs.public])
    if structure == encoding.structure:
        return encoding
    public = "the parts of an item, with their names, types and shapes, and whether their lengths vary"
    return replace(encoding, public=[public, *outputs.public], items=structure)


def _labels(items: Scan, structure: Structure, request: Request) -> Labels:
    objective, whole = request.objective, subsets.origin(items.dataset)[0]
    if structure.label is None and not objective.keeps_labels:
        raise DptrainError(
            f"{items.where(0)}: the label is missing. It is a tuple's last part, or the key of a dict that "
            "dataset.label names; items without one need a loss of your own"
        )
    order_is_public = bool(_schema_names(whole, structure.label) or _published_names(items))
    labels = Labels(
        items.title,
        items.where,
        class_names=_class_names(items),
        class_order_is_public=order_is_public or (objective.tests_on_new_classes and not request.dataset.ids),
        declared=request.dataset.classes,
        kept=next((spec for spec in structure.specs if spec.name == TARGET), None),
        sizes_model=request.model.kind != "custom" or request.model.target is not None,
        numbers_are_positions=True,
    )
    if labels.kept is not None:
        labels = replace(labels, numbers=None if items.labels[0] is None else items.labels)
    elif not objective.keeps_labels:  # item 0 has no say in the others' type
        words = [label if isinstance(label, str) else None for label in items.labels]
        numbers = list(map(_numbers, items.labels))
        if any(words) and any(label.size > 1 for label in numbers):
            raise DptrainError(f"{items.title} has both names and vectors as labels: give all in one form")
        labels = replace(labels, words=words, numbers=numbers)
    elif isinstance(items.labels[0], str):
        spellings, codes = np.unique([str(label) for label in items.labels], return_inverse=True)
        labels = replace(labels, texts=[(spellings.tolist(), codes)], class_names=None)
    return labels


def _training_labels(items: Scan, structure: Structure, request: Request) -> Labels:
    """The labels, with the classes of a published dataset declared where a survey would be needed."""
    labels, published = _labels(items, structure, request), _published_names(items)
    if published and published == labels.class_names and request.objective.selects_classes(labels):
        return replace(labels, declared=published)
    return labels


def _lacks_numbered_classes(answers: Answers, labels: Labels) -> bool:
    """Whether the labels are plain class numbers, of which the survey did not select the highest."""
    selected = answers.get(CLASSES)
    if selected is None or labels.words is None or any(labels.words) or labels.class_names:
        return False
    return are_numbered(selected["names"]) and bool((labels.vectors() >= len(selected["names"])).any())


def _with_a_class_for_each_output(answers: Answers, labels: Labels, count: int | None) -> Answers:
    """The answers with the classes 0 to `count` - 1, which are as public as the model that has the outputs.

    The labels only decide whether the run goes ahead: a model with more outputs than classes is refused.
    """
    if count is None or count <= len(answers[CLASSES]["names"]):
        return answers
    if not np.isin([0, count - 1], labels.vectors()).all():
        return answers
    return answers | {CLASSES: answers[CLASSES] | {"names": list(map(str, range(count)))}}


def _class_names(items: Scan) -> list[str] | None:
    """What the Dataset itself calls the classes 0, 1, ..."""
    whole = subsets.origin(items.dataset)[0]
    return _schema_names(whole, items.reader.structure.label) or _listed_names(whole)


def _published_names(items: Scan) -> list[str] | None:
    """The classes that torchvision's own code lists, as for MNIST. Any other list may come from the rows."""
    for kind in type(subsets.origin(items.dataset)[0]).__mro__:
        if kind.__module__.startswith("torchvision.") and "classes" in vars(kind):
            names = _as_names(vars(kind)["classes"])
            return names if names == _class_names(items) else None
    return None


def _numbers(label: Any) -> np.ndarray:
    try:
        return np.asarray(label, dtype=np.float64)
    except (TypeError, ValueError):
        return np.array(np.nan)


def _schema_names(dataset: Any, label: str | None) -> list[str] | None:
    """The names of a Hugging Face ClassLabel, or of a list of them."""
    features = getattr(dataset, "features", None)
    feature = features.get(label) if isinstance(features, Mapping) else None
    return _as_names(getattr(getattr(feature, "feature", feature), "names", None))


def _listed_names(dataset: Any) -> list[str] | None:
    """A torch Dataset's `classes`, which may have been found from its rows."""
    return _as_names(getattr(dataset, "classes", None))


def _as_names(names: Any) -> list[str] | None:
    return [str(name) for name in names] if isinstance(names, list | tuple) else None


def _check_class_list(labels: Labels, request: Request) -> None:
    """Refuse label numbers that one row may have shifted or reordered."""
    if not labels.class_names or labels.class_order_is_public:
        return
    names, declared = list(map(fold, labels.class_names)), labels.declared
    by_number = declared is not None and (request.objective.keeps_labels or len(declared) == 1)
    if declared is not None and by_number and len(declared_classes(declared)) != len(names):
        raise DptrainError(
            f"{labels.source} lists {len(names):,} classes, and dataset.classes another number, so its "
            "labels may mean other classes: name them in dataset.classes"
        )
    # The caller will read its own model's outputs in the Dataset's order.
    reordered = not (labels.sizes_model or request.objective.keeps_labels) and names != sorted_classes(names)
    if reordered and request.objective.selects_classes(labels):
        raise DptrainError(
            f"selected classes are sorted, and those of {labels.source} are not: list them in "
            "dataset.classes, in the order of the model's outputs"
        )
