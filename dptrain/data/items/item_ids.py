"""Whose each item of a user's Dataset is."""

from collections.abc import Iterator, Sized
from typing import Any

from torch.utils.data import Subset

from dptrain.config.schema import DatasetConfig
from dptrain.data.items.scan import Scan
from dptrain.data.items.subsets import origin
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_rows import RepeatedIds
from dptrain.tables.identifiers import seems_to_name_people

_NO_IDS = ("targets", "labels", "label", "y", "classes", "samples", "imgs", "indices", "tensors", "data")


def spelled_ids(items: Scan, config: DatasetConfig) -> list[str] | None:
    """Each item's id: from the item's own part that dataset.user names, or else the Dataset's attribute."""
    if config.user is None:
        return None
    if any(person is not None for person in items.people):
        ids = items.people
    else:
        ids = _attribute(items.dataset, config.user)
    if not isinstance(ids, Sized) or len(ids) != len(items):
        if config.ids is None:
            return None
        raise DptrainError(
            f"dataset.user={config.user}: {items.title} needs that attribute, with one id an item, or that "
            "key in each item"
        )
    values = _plain(ids)
    for row, person in enumerate(values):
        if person is None or person != person:  # only NaN differs from itself
            raise DptrainError(f"{items.where(row)}: dataset.user is missing; every item needs its person")
    return [str(person) for person in values]


def ask_about_people(items: Scan) -> Iterator[Finding]:
    """Object if a key of the items, or an attribute of the Dataset, seems to hold ids that repeat."""
    candidates: dict[str, Any] = dict(items.scalars)
    whole, _ = origin(items.dataset)
    for name, value in getattr(whole, "__dict__", {}).items():
        is_vector = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
        if is_vector and not name.startswith("_") and name not in _NO_IDS:
            candidates.setdefault(name, _attribute(items.dataset, name))
    for name, values in candidates.items():
        if values is None or len(values) != len(items):
            continue
        first = _plain(values[:1])[0]
        if isinstance(first, str | int | float) and seems_to_name_people(name, _plain(values)):
            yield RepeatedIds(items.title, holder=name, setting=name)


def _plain(ids: Any) -> list[Any]:
    listed = ids.tolist() if hasattr(ids, "tolist") else list(ids)
    return [value.tolist() if hasattr(value, "tolist") else value for value in listed]


def _attribute(dataset: Any, name: str) -> Any:
    """The Dataset's attribute, or None. A Subset has its own part of the whole Dataset's list."""
    if hasattr(dataset, name) or not isinstance(dataset, Subset):
        return getattr(dataset, name, None)
    whole: Any = dataset.dataset
    ids = _attribute(whole, name)
    if not hasattr(ids, "__len__") or len(ids) != len(whole):
        return None
    by_position = list(ids)  # a pandas column would be indexed by its labels
    return [by_position[index] for index in dataset.indices]
