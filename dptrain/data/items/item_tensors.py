"""One item of a user's Dataset as named tensors: converted, and padded if asked."""

import math
from bisect import bisect_left
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy import sparse
from torch import Tensor
from torchvision.transforms.functional import to_tensor

from dptrain.data.items import unpadding
from dptrain.data.items.item_parts import (
    as_tensor,
    is_text,
    is_within,
    part_of,
    roles_of,
    taken_apart,
    without_parts,
)
from dptrain.data.rows import INPUT, LENGTH, TARGET, Batch
from dptrain.data.source import Request
from dptrain.data.structure import Spec, Structure, children, dtype_of, is_dict
from dptrain.errors import SettingError
from dptrain.findings import Finding
from dptrain.findings.about_rows import TextPartsLeftOut

# Saved runs are padded by these again in `predict`, so they must never change.
DEFAULT_LENGTHS = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
_LONGEST_ID = 100  # characters


@dataclass(frozen=True)
class Item:
    """What is read from one item."""

    tensors: Batch  # without a row axis, and not yet padded
    label: Any  # as plain Python values, unless it is among the tensors
    person: Any
    paths: Set[str]  # of all its parts, also those that are left out
    scalars: dict[str, Any]  # by key, a dict's single numbers and names beside its label, which may be ids
    unlike_the_mask: list[str]  # the parts that are as long as an attention mask, and not padded like it


class ItemReader:
    """Reads items that have a given structure. What it makes of one depends on no other item.

    Args:
        structure: which parts an item has. Each is known by its path, such as "0" or "inputs.mask".
        labelled: whether an item must have its label.
        whole: the paths of the parts that are never cut with an attention mask.
    """

    def __init__(
        self, structure: Structure, request: Request, labelled: bool = True, whole: Collection[str] = ()
    ) -> None:
        self.structure = structure
        self.whole = whole
        self.findings: list[Finding] = []  # about the item that the structure was taken from
        self._labelled = labelled
        self._own_model = request.model.kind == "custom"
        own_loss = request.objective.has_own_loss
        plain_pair = structure.template in ("0", {"tuple": ["0"]}, {"tuple": ["0", "1"]})
        self._as_vector = not self._own_model or (plain_pair and not own_loss)
        self._scales_bytes = not own_loss  # a user's loss may take bytes as a mask, and gets them as they are
        self._padded_lengths = sorted(request.dataset.lengths or DEFAULT_LENGTHS)
        self._fills = _fills(request.dataset.pad, structure)
        # Of a pair, neither the input nor the label can be an id.
        user = request.dataset.user
        is_spare_part = len(children(structure.template)) > 2 and user != structure.label
        self._user = user if is_dict(structure.template) or is_spare_part else None
        self._texts: list[str] = []  # the parts that must be text, as they were in the first item
        self._in_label = {spec.path for spec in structure.specs if is_within(spec.path, structure.label)}

    @staticmethod
    def from_first_item(first: Any, request: Request, whole: Collection[str] = ()) -> "ItemReader":
        """A reader of items like `first`. Its structure has the shapes of that one item."""
        template, values = taken_apart(first)
        roles = roles_of(template, values, isinstance(first, Mapping), request)
        own_model = request.model.kind == "custom"
        unpadded = request.saved.structure.unpadded if request.saved else unpadding.has_mask(values)
        # The shapes and types are found by reading the item under a structure that lacks them.
        draft = Structure(
            without_parts(template, {*roles.texts, *roles.dropped}),
            roles.label,
            [Spec(roles.name_in_batch(path), path, shape=[], dtype="") for path in roles.tensors],
            roles.person,
            unpadded and own_model,
        )
        tensors = ItemReader(draft, request, whole=whole).read(first).tensors
        specs = []
        for spec in draft.specs:
            spec = replace(spec, shape=list(tensors[spec.name].shape), dtype=dtype_of(tensors[spec.name]))
            if own_model and spec.dtype == "float32" and _is_bytes(values[spec.path]):
                spec = replace(spec, byte_scale=255)  # the model may turn out to take them as ids
            specs.append(spec)
        reader = ItemReader(replace(draft, specs=specs), request, whole=whole)
        if request.saved is None:
            reader._texts = roles.texts + roles.text_labels
        left_out = tuple(path for path in roles.texts if path != request.dataset.user)
        if left_out:
            reader.findings.append(TextPartsLeftOut(left_out))
        return reader

    @property
    def padded_names(self) -> list[str]:
        """The tensors that dataset.pad names."""
        return list(self._fills)

    @property
    def varying_names(self) -> list[str]:
        """The tensors whose length is each row's own, whatever the other rows are."""
        if not self.structure.unpadded:
            return self.padded_names
        names = {spec.path: spec.name for spec in self.structure.specs if spec.shape}
        return self.padded_names + [names[path] for path in names if unpadding.always_varies(path, names)]

    def read(self, item: Any) -> Item:
        """The item's tensors, label and person. An item of another structure raises ValueError."""
        structure = self.structure
        keyed = is_dict(structure.template)
        if isinstance(item, Mapping) and not keyed:
            item = (item,)  # the input of an (input, label) item, given alone
        _, values = taken_apart(item)
        expected = len(children(structure.template))
        if isinstance(item, tuple | list) and (keyed or len(item) > max(expected, 2)):
            raise ValueError(f"it is a tuple of {len(item)} parts")
        for path in self._texts:  # or else the first item alone would decide how that part is read
            if not is_text(values.get(path)) and not _is_blank(values.get(path)):
                raise ValueError(
                    f"its part {path} is not text: make the items alike, or name an input in dataset.drop"
                )
        tensors = {}
        for spec in structure.specs:
            if spec.path in values:
                tensors[spec.name] = self._tensor(values[spec.path], spec)
            elif spec.path != structure.person and (self._labelled or spec.path not in self._in_label):
                raise ValueError(f"it has no part {spec.path}")
        unlike: list[str] = []
        if structure.unpadded:
            paths = {spec.name: spec.path for spec in structure.specs}
            by_path = {paths[name]: tensor for name, tensor in tensors.items()}
            cut, unlike = unpadding.unpadded(by_path, values, self.whole)
            tensors = {name: cut[paths[name]] for name in tensors}
        label = None if TARGET in tensors or structure.label is None else part_of(item, structure.label)
        scalars = {}
        if keyed:
            scalars = {
                path: _plain(value)
                for path, value in values.items()
                if path != structure.label and _may_be_an_id(value)
            }
        person = None if self._user is None else _plain(values.get(self._user))
        return Item(tensors, _plain(label), person, values.keys(), scalars, unlike)

    def read_columns(self, columns: tuple[Tensor, ...]) -> tuple[Batch, list[Any], list[Any]]:
        """What `read` gives for tuples of these tensors' rows: the tensors [rows, ...], labels and people."""
        values = {str(at): column for at, column in enumerate(columns)}
        specs = [spec for spec in self.structure.specs if spec.path in values]
        tensors = {spec.name: self._tensor(values[spec.path], spec, row_axes=1) for spec in specs}

        def listed(path: str | None) -> list[Any]:
            return values[path].tolist() if path in values else [None] * len(columns[0])

        return tensors, listed(None if TARGET in tensors else self.structure.label), listed(self._user)

    def padded(self, tensors: Batch) -> Batch:
        """The tensors with those in dataset.pad filled out, each to the next of dataset.lengths.

        That depends on the row and on public settings alone. Padding to the longest row of a batch would let
        one row change the gradient of every other, under a model that does not mask the padding.
        """
        present = [name for name in self._fills if name in tensors]
        if not present:
            return tensors
        padded = tensors | {LENGTH: torch.tensor(len(tensors[present[0]]))}
        for name in present:
            tensor = tensors[name]
            missing = self._padded_length(len(tensor)) - len(tensor)
            padding = tensor.new_full((missing, *tensor.shape[1:]), self._fills[name])
            padded[name] = torch.cat([tensor, padding])
        return padded

    def _padded_length(self, length: int) -> int:
        """The shortest of dataset.lengths that is long enough, or else a multiple of the longest."""
        longest = self._padded_lengths[-1]
        if length > longest:
            return math.ceil(length / longest) * longest
        return self._padded_lengths[bisect_left(self._padded_lengths, length)]

    def _tensor(self, value: Any, spec: Spec, row_axes: int = 0) -> Tensor:
        is_label = spec.path in self._in_label
        if isinstance(value, Image.Image):
            if not is_label:
                return to_tensor(value).float()
            value = np.array(value)  # a mask, whose pixels are class numbers
        tensor = as_tensor(_dense(value)).detach().cpu()
        if not tensor.numel():
            raise ValueError(f"its part {spec.path} is empty")
        if spec.name == INPUT and self._as_vector:
            return self._vector(tensor if tensor.ndim > row_axes else tensor[..., None])
        if tensor.is_floating_point() or tensor.is_complex():
            return tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
        if tensor.dtype == torch.uint8 and not is_label:
            if not self._scales_bytes:
                return tensor
            return tensor / 255 if tensor.ndim > 1 + row_axes else tensor.long()
        return tensor if tensor.dtype == torch.bool else tensor.long()

    def _vector(self, tensor: Tensor) -> Tensor:
        """The input of an (input, label) item. Only a user's own model gets whole numbers, as tokens."""
        if tensor.dtype == torch.uint8:
            return tensor / 255
        if not self._own_model or tensor.is_floating_point() or tensor.dtype == torch.bool:
            return tensor.float()
        if tensor.min() < 0:
            raise ValueError("it has a negative token; give quantities as floats")
        return tensor.long()


def _is_blank(value: Any) -> bool:
    """Whether it is written as a missing text is: None, NaN or an empty list."""
    if isinstance(value, list | tuple):
        return not value or _is_blank(value[0])
    return value is None or (isinstance(value, float) and math.isnan(value))


def _may_be_an_id(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_ID
    return isinstance(value, int) or getattr(value, "ndim", None) == 0


def _is_bytes(value: Any) -> bool:
    return str(getattr(value, "dtype", "")).removeprefix("torch.") == "uint8"


def _dense(value: Any) -> Any:
    """A sparse tensor or SciPy matrix written out. One row of such a matrix is a vector."""
    if isinstance(value, Tensor):
        return value.to_dense()
    if sparse.issparse(value):
        return value.toarray()[0] if value.shape[:-1] == (1,) else value.toarray()
    return value


def _plain(value: Any) -> Any:
    value = _dense(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _fills(pad: Any, structure: Structure) -> dict[str, float]:
    """dataset.pad, by the tensors' names in a batch."""
    if pad is None:
        return {}
    if not isinstance(pad, Mapping) or not all(isinstance(fill, int | float) for fill in pad.values()):
        raise SettingError(
            "dataset.pad gives a number for each part, as in {input_ids:0,labels:-100} or {0:0}"
        )
    fills = {str(path): fill for path, fill in pad.items()}
    # Specs that have no type yet have no shape yet either.
    sequences = {spec.path: spec.name for spec in structure.specs if spec.shape or not spec.dtype}
    for path in fills:
        if path not in sequences:
            raise SettingError(
                f"dataset.pad: {path} is not one of the items' sequences ({', '.join(sequences)})"
            )
    return {name: fills[path] for path, name in sequences.items() if path in fills}
