"""Taking a tokenizer's padding off an item, by its attention mask.

`tokenizer(texts, padding=True)` pads every row to the longest. One row would then decide the shape that the
run saves, and change every other row's gradient under a model that ignores the mask.

An item may hold several texts. The paths of one text's parts share a *prefix*, such as `query_` or none.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

_MASK, _IDS, _LABELS, _DECODERS = "attention_mask", "input_ids", "labels", "decoder_"
_OF_A_TEXT = (_MASK, _IDS, "token_type_ids", "position_ids", "special_tokens_mask", "input_values")
_IGNORED = -100  # the label of a position that has no loss


def has_mask(paths: Collection[str]) -> bool:
    """Whether one of an item's parts is a text's attention mask."""
    return any(_is_mask(path, paths) for path in paths)


def always_varies(path: str, paths: Collection[str]) -> bool:
    """Whether the name of this part, among an item's `paths`, says that it is as long as the row's text."""
    return _is_mask(path, paths) if path.endswith(_MASK) else path.endswith(_OF_A_TEXT)


def unpadded(tensors: dict[str, Tensor], values: dict[str, Any]) -> dict[str, Tensor]:
    """The item's tensors by path, cut to the positions that its masks keep.

    `values` are all its parts as it gave them, since a mask may be in dataset.drop.
    """
    masks, cut = _masks(values), dict(tensors)
    for path, tensor in tensors.items():
        prefix = _text_of(path, masks)
        if prefix is not None and _goes_with(path.removeprefix(prefix), tensor, masks[prefix]):
            cut[path] = tensor[_span(masks[prefix])]
        elif _name(path) == _LABELS and tensor.ndim == 1:  # a target text, padded apart
            cut[path] = tensor[: _span(tensor != _IGNORED).stop]
    return cut


def _is_mask(path: str, paths: Collection[str]) -> bool:
    """Others, such as `global_attention_mask`, mark positions of a text that has its own mask."""
    has_ids = path.endswith(_MASK) and path.removesuffix(_MASK) + _IDS in paths
    return has_ids or _name(path).removeprefix(_DECODERS) == _MASK


def _masks(values: dict[str, Any]) -> dict[str, Tensor]:
    """bool [positions] for each text, by prefix. A decoder's text without a mask ends with its labels."""
    masks = {}
    for path, value in values.items():
        decoder = path.removesuffix(_LABELS) + _DECODERS
        if _is_mask(path, values):
            masks[path.removesuffix(_MASK)] = torch.as_tensor(value) != 0
        elif _name(path) == _LABELS and decoder + _IDS in values and decoder + _MASK not in values:
            labelled = torch.as_tensor(value) != _IGNORED
            masks[decoder] = torch.arange(len(labelled)) < _span(labelled).stop
    return {prefix: mask for prefix, mask in masks.items() if mask.ndim == 1}


def _text_of(path: str, prefixes: Collection[str]) -> str | None:
    """The prefix of the text that a part may belong to. Labels are a decoder's, if there is one."""
    decoder = path.removesuffix(_LABELS) + _DECODERS
    if _name(path) == _LABELS and decoder in prefixes:
        return decoder
    if len(prefixes) == 1:
        return next(iter(prefixes))
    return max((prefix for prefix in prefixes if path.startswith(prefix)), key=len, default=None)


def _goes_with(name: str, tensor: Tensor, mask: Tensor) -> bool:
    """Whether the tensor was padded with that mask: it is as long, and has one filler where that is false.

    One that is as long by chance raises ValueError, since the longest row would decide whether it is cut.
    """
    if tensor.shape[:1] != mask.shape:
        return False
    filler = tensor[~mask]
    if name in _OF_A_TEXT or bool((filler == filler[:1]).all()):
        return True
    raise ValueError(
        f"its part {name} is as long as the attention mask, and is not padded like it. Give the texts "
        "unpadded, or pad them to another length"
    )


def _span(mask: Tensor) -> slice:
    """From the first position that is kept to the last. An empty text keeps one."""
    kept = mask.nonzero()[:, 0]
    return slice(int(kept[0]), int(kept[-1]) + 1) if len(kept) else slice(0, 1)


def _name(path: str) -> str:
    return path.rpartition(".")[2]
