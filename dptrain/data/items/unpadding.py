"""Taking a tokenizer's padding off an item, by its attention mask.

`tokenizer(texts, padding=True)` pads every row to the longest. One row would then decide the shape that the
run saves, and change every other row's gradient under a model that ignores the mask.

An item may hold several texts. The paths of one text's parts share a *prefix*, such as `query_` or none.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from torch import Tensor

from dptrain.data.items.item_parts import as_tensor

_MASK = "attention_mask"
_IDS = "input_ids"
_LABELS = "labels"
_DECODER_PREFIX = "decoder_"
# The parts that a tokenizer or a feature extractor gives for a text, with one entry for each position.
_TEXT_PARTS = (_MASK, _IDS, "token_type_ids", "position_ids", "special_tokens_mask", "input_values")
_IGNORED = -100  # the label of a position that has no loss


def has_mask(paths: Collection[str]) -> bool:
    """Whether one of an item's parts is a text's attention mask."""
    return any(_is_mask(path, paths) for path in paths)


def always_varies(path: str, paths: Collection[str]) -> bool:
    """Whether the name of this part, among an item's `paths`, says that it is as long as the row's text."""
    if path.endswith(_MASK):
        return _is_mask(path, paths)
    return path.endswith(_TEXT_PARTS)


def unpadded(
    tensors: dict[str, Tensor], values: dict[str, Any], whole: Collection[str] = ()
) -> tuple[dict[str, Tensor], list[str]]:
    """One item's tensors, cut to the positions that its masks keep. Only this item decides where.

    Besides a text's own parts, any tensor is cut that is as long as the mask and holds one repeated value
    where the mask is 0, as the tags of tokens do.

    Args:
        tensors: the item's tensors, by path.
        values: all the parts that the item gave, since a mask may be in dataset.drop.
        whole: the paths of tensors that are not cut with a mask, unless they are a text's own parts.

    Returns:
        The tensors by path, and the paths of those that are as long as a mask but are not padded like it.
    """
    masks = _masks(values)
    cut = dict(tensors)
    not_padded = []
    for path, tensor in tensors.items():
        prefix = _text_prefix(path, masks)
        if prefix is not None and tensor.shape[:1] == masks[prefix].shape:
            is_text_part = path.removeprefix(prefix) in _TEXT_PARTS
            if not is_text_part and not _all_alike(tensor.numpy()[~masks[prefix]]):
                not_padded.append(path)
            elif is_text_part or path not in whole:
                cut[path] = tensor[_span(masks[prefix])]
                continue
        if _name(path) == _LABELS and tensor.ndim == 1:  # a target text, which has its own padding
            cut[path] = tensor[: _span(tensor.numpy() != _IGNORED).stop]
    return cut, not_padded


def _is_mask(path: str, paths: Collection[str]) -> bool:
    """Whether this part says where a text's padding is. `global_attention_mask`, for one, does not."""
    has_ids = path.endswith(_MASK) and path.removesuffix(_MASK) + _IDS in paths
    return has_ids or _name(path).removeprefix(_DECODER_PREFIX) == _MASK


def _masks(values: dict[str, Any]) -> dict[str, np.ndarray]:
    """bool [positions] for each text, by prefix. A decoder's text without a mask ends with its labels."""
    masks = {}
    for path, value in values.items():
        decoder = path.removesuffix(_LABELS) + _DECODER_PREFIX
        if _is_mask(path, values):
            masks[path.removesuffix(_MASK)] = (as_tensor(value) != 0).cpu().numpy()
        elif _name(path) == _LABELS and decoder + _IDS in values and decoder + _MASK not in values:
            labelled = (as_tensor(value) != _IGNORED).cpu().numpy()
            masks[decoder] = np.arange(len(labelled)) < _span(labelled).stop
    return {prefix: mask for prefix, mask in masks.items() if mask.ndim == 1}


def _text_prefix(path: str, prefixes: Collection[str]) -> str | None:
    """The prefix of the text that a part may belong to. Labels are a decoder's, if there is one."""
    decoder = path.removesuffix(_LABELS) + _DECODER_PREFIX
    if _name(path) == _LABELS and decoder in prefixes:
        return decoder
    if len(prefixes) == 1:
        return next(iter(prefixes))
    return max((prefix for prefix in prefixes if path.startswith(prefix)), key=len, default=None)


def _all_alike(padding: np.ndarray) -> bool:
    return bool((padding == padding[:1]).all())


def _span(mask: np.ndarray) -> slice:
    """From the first position that is kept to the last. An empty text keeps one."""
    kept = mask.nonzero()[0]
    return slice(int(kept[0]), int(kept[-1]) + 1) if len(kept) else slice(0, 1)


def _name(path: str) -> str:
    return path.rpartition(".")[2]
