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


def unpadded(
    tensors: dict[str, Tensor], values: dict[str, Any], whole: Collection[str] = ()
) -> tuple[dict[str, Tensor], list[str]]:
    """The item's tensors by path, cut to the positions that its masks keep, apart from those in `whole`.

    With them come the paths of those that are as long as a mask and were not padded like it, which are not
    cut with it either. `values` are all the parts that the item gave, since a mask may be in dataset.drop.
    """
    masks, cut, unlike = _masks(values), dict(tensors), []
    for path, tensor in tensors.items():
        prefix = _text_of(path, masks)
        if prefix is not None and tensor.shape[:1] == masks[prefix].shape:
            filler = tensor[~masks[prefix]]
            is_of_the_text = path.removeprefix(prefix) in _OF_A_TEXT
            if not is_of_the_text and not (filler == filler[:1]).all():
                unlike.append(path)
            elif is_of_the_text or path not in whole:
                cut[path] = tensor[_span(masks[prefix])]
                continue
        if _name(path) == _LABELS and tensor.ndim == 1:  # a target text, padded apart
            cut[path] = tensor[: _span(tensor != _IGNORED).stop]
    return cut, unlike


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


def _span(mask: Tensor) -> slice:
    """From the first position that is kept to the last. An empty text keeps one."""
    kept = mask.nonzero()[:, 0]
    return slice(int(kept[0]), int(kept[-1]) + 1) if len(kept) else slice(0, 1)


def _name(path: str) -> str:
    return path.rpartition(".")[2]
