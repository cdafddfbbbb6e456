"""The structure of an item: which tensors it holds, and how they sit in the user's tuples and dicts.

A *path* names a place in an item, such as `0`, `image` or `0.input_ids`. A *template* is the item with
each tensor replaced by its path, as JSON values: a path, None for a part that is left out,
{"tuple": [...]}, {"named": {...}} for a named tuple, or {"dict": {...}}.
"""

from collections import namedtuple
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from typing import Any

from torch import Tensor

from dptrain.data.rows import INPUT, TARGET, Batch
from dptrain.errors import DptrainError

Template = Any


@dataclass(frozen=True)
class Spec:
    """One tensor of an item."""

    name: str  # in a batch
    path: str
    shape: list[int | None]  # of one row; None for a first axis whose length varies
    dtype: str  # a name in torch, such as float32
    byte_scale: int | None = None  # if the floats were made from bytes, what those were divided by


@dataclass(frozen=True)
class Structure:
    """The form that all of a dataset's items share. It is saved with the run, so it holds no row's length."""

    template: Template
    label: str | None  # the path of the label, if the items have one
    specs: list[Spec]  # all the tensors, but for a label that the objective turns into a target
    person: str | None = None  # the key of a dict that dataset.user names
    unpadded: bool = False  # whether the items' padding is taken off by their attention mask

    @staticmethod
    def pair(
        shape: Sequence[int | None], dtype: str, kept_label: Spec | None = None, byte_scale: int | None = None
    ) -> "Structure":
        """The structure of (input, label) items of one shape, which is what files give."""
        specs = [Spec(INPUT, "0", list(shape), dtype, byte_scale)]
        if kept_label is not None:
            specs.append(kept_label)
        return Structure({"tuple": ["0", "1"]}, label="1", specs=specs)

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Structure":
        """The inverse of `as_json`."""
        specs = [Spec(**spec) for spec in saved["specs"]]
        return Structure(
            saved["template"], saved["label"], specs, saved["person"], saved.get("unpadded", False)
        )

    def as_json(self) -> dict[str, Any]:
        """The structure as JSON values."""
        saved = asdict(self)
        if not self.unpadded:
            del saved["unpadded"]
        for spec in saved["specs"]:
            if spec["byte_scale"] is None:
                del spec["byte_scale"]
        return saved

    @property
    def has_one_fixed_input(self) -> bool:
        """Whether a row is one input of one shape, with at most a label and a person's id beside it."""
        inputs = [spec for spec in self.specs if spec.path not in (self.label, self.person)]
        return [spec.name for spec in inputs] == [INPUT] and None not in inputs[0].shape

    def filled(self, template: Template, batch: Batch) -> Any:
        """The batch's tensors in the form of `template`, which is the whole item's or a part of it."""
        if template is None:
            return None
        if isinstance(template, str):
            if self._names[template] not in batch:
                raise DptrainError(f"these items lack the part {template}, which the model or its loss takes")
            return batch[self._names[template]]
        values = {key: self.filled(child, batch) for key, child in children(template).items()}
        if "named" in template:
            return _named_tuple(tuple(values))(**values)
        return values if "dict" in template else tuple(values.values())

    @cached_property
    def _names(self) -> dict[str | None, str]:
        """For each path, its tensor's name in a batch."""
        return {self.label: TARGET} | {spec.path: spec.name for spec in self.specs}


def dtype_of(tensor: Tensor) -> str:
    """The name of the tensor's type, as a Spec holds it."""
    return str(tensor.dtype).removeprefix("torch.")


def is_dict(template: Template) -> bool:
    """Whether the template is that of a dict."""
    return isinstance(template, dict) and "dict" in template


def children(template: Template) -> dict[str, Template]:
    """The parts of a tuple by position, or of a dict or a named tuple by name. A lone tensor is part 0."""
    if template is None or isinstance(template, str):
        return {"0": template}
    (parts,) = template.values()
    if isinstance(parts, dict):
        return parts
    return {str(position): part for position, part in enumerate(parts)}


@cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return namedtuple("Items", fields)
