"""Whose each item of a user's Dataset is."""

from collections.abc import Sized
from typing import Any

from torch.utils.data import Subset

from dptrain.config.schema import DatasetConfig
from dptrain.data.caveats import people_question
from dptrain.data.items.scan import Scan
from dptrain.data.items.subsets import origin
from dptrain.errors import DptrainError
from dptrain.tables.identifiers import seems_to_name_people

_NO_IDS = ("targets", "labels", "label", "y", "classes", "samples", "imgs", "indices", "tensors", "data")


def spelled_ids(items: Scan, config: DatasetConfig) -> list[str] | None:
    """Each item's id: from the item's own part that dataset.user names, or else the Dataset's attribute."""
    if config.user is None:
        return None
    ids = (
        items.people
        if any(each is not None for each in items.people)
        else _attribute(items.dataset, config.user)
    )
    if not isinstance(ids, Sized) or len(ids) != len(items):
        if config.ids is None:
            return None
        raise DptrainError(
            f"dataset.user={config.user}: {items.title} needs that attribute, with one id an item, or that "
            "key in each item"
        )
    values = _plain(ids)
    for row, each in enumerate(values):
        if each is None or each != each:
            raise DptrainError(f"{items.where(row)}: dataset.user is missing; every item needs its person")
    return [str(each) for each in values]


def ask_about_people(items: Scan, findings: list[str]) -> None:
    """Object if a key of the items, or an attribute of the Dataset, seems to hold ids that repeat."""
    candidates: dict[str, Any] = dict(items.scalars)
    for name, value in getattr(origin(items.dataset)[0], "__dict__", {}).items():
        is_vector = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
        if is_vector and not name.startswith("_") and name not in _NO_IDS:
            candidates.setdefault(name, _attribute(items.dataset, name))
    for name, values in candidates.items():
        if values is None or len(values) != len(items):
            continue
        if isinstance(_plain(values[:1])[0], str | int | float) and seems_to_name_people(
            name, _plain(values)
        ):
            evidence = f"{items.title}: {name} looks like people's ids, some of which repeat"
            findings.append(people_question(evidence, name))


def _plain(ids: Any) -> list[Any]:
    listed = ids.tolist() if hasattr(ids, "tolist") else list(ids)
    return [each.tolist() if hasattr(each, "tolist") else each for each in listed]


def _attribute(dataset: Any, name: str) -> Any:
    if hasattr(dataset, name) or not isinstance(dataset, Subset):
        return getattr(dataset, name, None)
    whole: Any = dataset.dataset
    ids = _attribute(whole, name)
    if not hasattr(ids, "__len__") or len(ids) != len(whole):
        return None
    by_position = list(ids)  # a pandas column would be indexed by its labels
    return [by_position[index] for index in dataset.indices]
