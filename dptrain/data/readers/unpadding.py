"""Taking a tokenizer's padding off an item, by its attention mask.

`tokenizer(texts, padding=True)` pads every row to the longest. One row would then decide the shape that the
run saves, and change every other row's gradient under a model that ignores the mask.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MASK, _DECODERS = "attention_mask", "decoder_"
_BESIDE_A_MASK = (_MASK, "input_ids", "token_type_ids", "position_ids", "special_tokens_mask", "input_values")
_IGNORED = -100  # the label of a position that has no loss


def has_mask(paths: Iterable[str]) -> bool:
    """Whether one of an item's parts is an attention mask."""
    return any(_name(path) == _MASK for path in paths)


def always_varies(path: str) -> bool:
    """Whether this part of an item with a mask is as long as the row's own text."""
    return _name(path).removeprefix(_DECODERS) in _BESIDE_A_MASK


def unpadded(tensors: dict[str, Tensor], values: dict[str, Any]) -> dict[str, Tensor]:
    """The item's tensors by path, cut to the positions that its masks keep.

    `values` are all its parts as it gave them, since a mask may be in dataset.drop.
    """
    cut: dict[str, Tensor] = {}
    for path in sorted(values, key=lambda path: not _name(path).startswith(_DECODERS)):
        if _name(path).removeprefix(_DECODERS) != _MASK:
            continue
        mask = torch.as_tensor(values[path])
        if mask.ndim != 1:
            continue
        kept = mask.nonzero()[:, 0]
        start, stop = (int(kept[0]), int(kept[-1]) + 1) if len(kept) else (0, 1)
        for other, tensor in tensors.items():
            if other not in cut and _goes_with(other, tensor, path, mask):
                cut[other] = tensor[start:stop]
    for path, tensor in tensors.items():
        if path not in cut and _name(path) == "labels" and tensor.ndim == 1:  # a target text, padded apart
            labelled = (tensor != _IGNORED).nonzero()[:, 0]
            cut[path] = tensor[: int(labelled[-1]) + 1 if len(labelled) else 1]
    return tensors | cut


def _goes_with(path: str, tensor: Tensor, mask_path: str, mask: Tensor) -> bool:
    """Whether the tensor was padded with that mask: by its name, or by one filler where the mask is 0."""
    if tensor.shape[:1] != mask.shape:
        return False
    if always_varies(path):
        return path.removesuffix(_name(path).removeprefix(_DECODERS)) == mask_path.removesuffix(_MASK)
    filler = tensor[mask == 0]
    if not len(filler):
        return _name(path) == "labels" and not _name(mask_path).startswith(_DECODERS)
    return not filler.any() if tensor.is_floating_point() else bool((filler == filler[0]).all())


def _name(path: str) -> str:
    return path.rpartition(".")[2]
