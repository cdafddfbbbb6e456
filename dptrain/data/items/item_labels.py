"""The labels of a user's Dataset, and what the Dataset itself calls its classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dptrain.data.items import subsets
from dptrain.data.items.scan import Scan
from dptrain.data.labels import Labels, are_numbered, declared_classes, sorted_classes
from dptrain.data.rows import TARGET
from dptrain.data.source import Request
from dptrain.data.structure import Structure
from dptrain.data.survey import CLASSES, Answers
from dptrain.errors import DptrainError
from dptrain.user_text import fold


def labels_of(items: Scan, structure: Structure, request: Request) -> Labels:
    """The labels of all the items, in the forms that the objective can take."""
    objective = request.objective
    whole, _ = subsets.origin(items.dataset)
    if structure.label is None and not objective.keeps_labels:
        raise DptrainError(
            f"{items.where(0)}: the label is missing. It is a tuple's last part, or the key of a dict that "
            "dataset.label names; items without one need a loss of your own"
        )
    has_fixed_list = bool(_schema_names(whole, structure.label) or _published_names(items))
    makes_class_tasks = objective.tests_on_new_classes and not request.dataset.ids
    labels = Labels(
        items.title,
        items.where,
        class_names=class_names(items),
        class_order_is_public=has_fixed_list or makes_class_tasks,
        declared=request.dataset.classes,
        kept=next((spec for spec in structure.specs if spec.name == TARGET), None),
        sizes_model=request.model.kind != "custom" or request.model.target is not None,
        numbers_are_positions=True,
    )
    if labels.kept is not None:
        labels = replace(labels, numbers=None if items.labels[0] is None else items.labels)
    elif not objective.keeps_labels:  # each label is read alone, so item 0 does not decide their type
        words = [label if isinstance(label, str) else None for label in items.labels]
        numbers = list(map(_numbers, items.labels))
        if any(words) and any(label.size > 1 for label in numbers):
            raise DptrainError(f"{items.title} has both names and vectors as labels: give all in one form")
        labels = replace(labels, words=words, numbers=numbers)
    elif isinstance(items.labels[0], str):
        spellings, codes = np.unique([str(label) for label in items.labels], return_inverse=True)
        labels = replace(labels, texts=[(spellings.tolist(), codes)], class_names=None)
    return labels


def training_labels(items: Scan, structure: Structure, request: Request) -> Labels:
    """The labels, with the classes of a published dataset declared where a survey would be needed."""
    labels = labels_of(items, structure, request)
    published = _published_names(items)
    if published and published == labels.class_names and request.objective.selects_classes(labels):
        return replace(labels, declared=published)
    return labels


def check_class_list(labels: Labels, request: Request) -> None:
    """Refuse label numbers that one row may have shifted or reordered."""
    if not labels.class_names or labels.class_order_is_public:
        return
    names = list(map(fold, labels.class_names))
    declared = labels.declared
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


def lacks_numbered_classes(answers: Answers, labels: Labels) -> bool:
    """Whether the labels are plain class numbers, of which the survey did not select the highest."""
    selected = answers.get(CLASSES)
    if selected is None or labels.words is None or any(labels.words) or labels.class_names:
        return False
    return are_numbered(selected["names"]) and bool((labels.vectors() >= len(selected["names"])).any())


def with_a_class_for_each_output(answers: Answers, labels: Labels, count: int | None) -> Answers:
    """The answers with the classes 0 to `count` - 1, which are as public as the model that has the outputs.

    The labels only decide whether the run goes ahead: a model with more outputs than classes is refused.
    """
    if count is None or count <= len(answers[CLASSES]["names"]):
        return answers
    if not np.isin([0, count - 1], labels.vectors()).all():
        return answers
    return answers | {CLASSES: answers[CLASSES] | {"names": list(map(str, range(count)))}}


def class_names(items: Scan) -> list[str] | None:
    """What the Dataset itself calls the classes 0, 1, ..."""
    whole = subsets.origin(items.dataset)[0]
    return _schema_names(whole, items.reader.structure.label) or _listed_names(whole)


def _published_names(items: Scan) -> list[str] | None:
    """The classes that torchvision's own code lists, as for MNIST. Any other list may come from the rows."""
    for kind in type(subsets.origin(items.dataset)[0]).__mro__:
        if kind.__module__.startswith("torchvision.") and "classes" in vars(kind):
            names = _as_names(vars(kind)["classes"])
            return names if names == class_names(items) else None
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
