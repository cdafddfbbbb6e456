"""The parts of an item of a user's Dataset: how it is taken apart, and what each part is for."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dptrain.data.rows import INPUT, TARGET
from dptrain.data.source import Request
from dptrain.data.structure import Template, children, is_dict
from dptrain.errors import DptrainError, SettingError
from dptrain.formats.column_settings import as_list

_LABEL_KEYS = ("labels", "label")


@dataclass(frozen=True)
class Roles:
    """What each part of an item is for, by its path."""

    label: str | None
    person: str | None  # if the id is a number, which stays among the tensors
    inputs: list[str]
    tensors: list[str]  # the inputs, the person, and the label if the objective keeps it
    texts: list[str]  # these are left out, since no model takes them
    text_labels: list[str]  # the label, if the objective would have kept it, but it is text
    dropped: list[str]

    def name_in_batch(self, path: str) -> str:
        """The name that the part's tensor has in a batch."""
        if self.inputs == [path]:
            return INPUT
        return TARGET if path == self.label else f"part {path}"


def roles_of(template: Template, values: dict[str, Any], keyed: bool, request: Request) -> Roles:
    """The roles of the first item's parts, as `taken_apart` gives them."""
    dataset = request.dataset
    dropped = [str(path) for path in as_list(dataset.drop)]
    label = _label_path(template, dataset.label, dropped)
    for path in dropped:
        if path not in values or path == label:
            raise SettingError(f"dataset.drop: {path} is not among an item's inputs ({', '.join(values)})")
    texts = [path for path, value in values.items() if is_text(value) and path not in (label, *dropped)]
    tensors = [path for path in values if path not in (*texts, *dropped)]
    person = dataset.user if keyed and dataset.user in tensors else None
    inputs = [path for path in tensors if path != person and not is_within(path, label)]
    if not inputs:
        raise DptrainError("the items have no input made of numbers; turn texts into token ids first")
    if len(inputs) > 1 and request.model.kind != "custom":
        raise DptrainError(
            f"model={request.model.kind} takes one input, and the items have {', '.join(inputs)}: "
            "use model=custom, leave some out with dataset.drop, or name a person's id in dataset.user"
        )
    text_labels = []
    if label is not None and request.objective.keeps_labels and is_text(values.get(label)):
        text_labels = [label]
    if text_labels or not request.objective.keeps_labels:
        tensors = [path for path in tensors if not is_within(path, label)]
    return Roles(label, person, inputs, tensors, texts, text_labels, dropped)


def taken_apart(item: Any, path: str = "") -> tuple[Template, dict[str, Any]]:
    """The item's template, and its parts by path. Inside an item, a list of numbers is one part."""
    if isinstance(item, Tensor | int | float):  # the usual case first, since this runs for every item
        return path or "0", {path or "0": item}
    if isinstance(item, Mapping):
        if not all(isinstance(key, str) for key in item):
            raise ValueError("the keys of its dict are not all strings")
        kind = "dict"
        parts = dict(item)
    elif isinstance(item, tuple | list) and (not path or _holds_parts(item)):
        kind = "named" if hasattr(item, "_fields") else "tuple"
        parts = {str(at): part for at, part in enumerate(item)}
    else:
        return path or "0", {path or "0": item}
    templates: dict[str, Template] = {}
    values: dict[str, Any] = {}
    for key, part in parts.items():
        templates[key], inside = taken_apart(part, f"{path}.{key}" if path else key)
        values |= inside
    if kind == "named":
        return {kind: dict(zip(item._fields, templates.values(), strict=True))}, values
    if kind == "dict":
        return {kind: templates}, values
    return {kind: list(templates.values())}, values


def _holds_parts(value: tuple | list) -> bool:
    return isinstance(value, tuple) and any(
        isinstance(part, Mapping | Image.Image) or (isinstance(part, Tensor) and part.ndim > 0)
        for part in value
    )


def _label_path(template: Template, wanted: Any, dropped: list[str]) -> str | None:
    keyed = is_dict(template)
    parts = list(children(template))
    if wanted is None:
        if keyed:
            return next((key for key in _LABEL_KEYS if key in parts), None)
        kept = [at for at in map(str, range(len(parts))) if at not in dropped]
        return kept[-1] if len(kept) > 1 else None
    if not keyed or str(wanted) not in parts:
        hint = f"these have {', '.join(parts)}" if keyed else "a tuple's label is its last part"
        raise SettingError(f"dataset.label={wanted} must be a key of items that are dicts; {hint}")
    return str(wanted)


def part_of(item: Any, key: str) -> Any:
    """The item's part at that key or position, or None if it has none."""
    if isinstance(item, Mapping):
        return item.get(key)
    if isinstance(item, tuple | list) and key.isdecimal() and int(key) < len(item):
        return item[int(key)]
    return None


def without_parts(template: Template, paths: set[str]) -> Template:
    """The template less those parts. In a tuple None keeps their place."""
    if template is None or isinstance(template, str):
        return None if template in paths else template
    parts = {key: without_parts(child, paths) for key, child in children(template).items()}
    if "dict" in template:
        return {"dict": {key: child for key, child in parts.items() if child is not None}}
    return {"named": parts} if "named" in template else {"tuple": list(parts.values())}


def is_within(path: str, outer: str | None) -> bool:
    """Whether `path` is the part `outer`, or one inside it."""
    return outer is not None and (path == outer or path.startswith(f"{outer}."))


def as_tensor(value: Any) -> Tensor:
    """The part as a tensor. NumPy converts a list of token ids several times faster than torch does."""
    if isinstance(value, list) and value and type(value[0]) is int:
        with suppress(ValueError, TypeError):  # torch says better what is wrong
            array = np.array(value)
            if array.dtype == np.int64:
                return torch.from_numpy(array)
    return torch.as_tensor(value)


def is_text(value: Any) -> bool:
    """Whether it is a string, or a list of strings, such as the words that token ids were made from."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "US"
    if isinstance(value, list | tuple) and value:
        return is_text(value[0])
    return isinstance(value, str | bytes | PurePath | date)
