"""Many items at once, of the Datasets whose code is known to give the same that way as one by one."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Subset, TensorDataset


def tensors(dataset: Any, rows: Sequence[int]) -> tuple[Tensor, ...] | None:
    """The parts [rows, ...] of a TensorDataset's items. For any other Dataset it is None."""
    dataset, rows = below_subsets(dataset, rows)
    if not reads_like(dataset, TensorDataset):
        return None
    if not all(type(part) is Tensor and part.layout == torch.strided for part in dataset.tensors):
        return None
    with suppress(IndexError):  # reading them one by one will name the item
        places = torch.tensor(rows, device="cpu")
        return tuple(part[places] for part in dataset.tensors)
    return None


def items(dataset: Any, rows: Sequence[int]) -> list[Any] | None:
    """The items of a Hugging Face Dataset that has no format. For any other Dataset it is None.

    A format or a transform sees the whole batch, and could pad it or change its type for one item's sake.
    """
    dataset, rows = below_subsets(dataset, rows)
    datasets = sys.modules.get("datasets")
    if not hasattr(datasets, "Dataset") or type(dataset) is not datasets.Dataset:  # type: ignore[union-attr]
        return None
    if dataset.format["type"] is not None or any(map(_is_decoded, dataset.features.values())):
        return None
    with suppress(Exception):  # reading them one by one will name the item
        return dataset.__getitems__(list(rows))
    return None


def below_subsets(dataset: Any, rows: Sequence[int]) -> tuple[Any, Sequence[int]]:
    """The Dataset that Subsets pass these rows on to, and their numbers there."""
    while reads_like(dataset, Subset):
        rows = [int(dataset.indices[row]) for row in rows]
        dataset = dataset.dataset
    return dataset, rows


def reads_like(dataset: Any, kind: Any) -> bool:
    """Whether the Dataset is of that class, or of a subclass that gets its items in the same way."""
    own_kind: Any = type(dataset)
    return kind in own_kind.__mro__ and own_kind.__getitem__ is kind.__getitem__


def _is_decoded(feature: Any) -> bool:
    """As images and sounds are, of which a block could be large and would be no quicker."""
    return bool(getattr(feature, "decode", False))
