"""Calling a transformer on padded ids, with the mask in a form that torch.vmap can follow."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dptrain.gradients.isolation import isolated

_MASKED_SCORE = -1e4  # added to the attention score of padding; finite in half precision too


@dataclass(frozen=True)
class DirectMask:
    """A mask in the form that attention uses, which transformers passes through untouched."""

    causal: bool = False
    window: int | None = None  # how far the model's sliding layers see to each side

    def __call__(self, visible: Tensor) -> Tensor | dict[str, Tensor]:
        """What to add to the attention scores, [rows, 1, 1 or tokens, tokens], for `visible` [rows, tokens].

        A model with a window gets a dict, with one such mask for each kind of layer.
        """
        positions = torch.arange(visible.shape[1], device=visible.device)
        visible = visible[:, None, None, :]
        if self.causal:
            visible = visible & (positions <= positions[:, None])
        full = (~visible).float() * _MASKED_SCORE
        if self.window is None:
            return full
        near = visible & ((positions - positions[:, None]).abs() <= self.window)
        return {"full_attention": full, "sliding_attention": (~near).float() * _MASKED_SCORE}


class PaddingMasked(nn.Module):
    """Maps padded token ids to outputs.

    Given the usual mask, transformers may inspect its values, which torch.func.vmap cannot follow.
    `choose_mask` therefore sets `direct`, if the model computes the same with such a mask.

    `vocabulary` is given for pairs of texts, whose ids also hold each token's type, as
    data/texts/tokenizing.py describes. `takes_types` says whether the model is handed those types.
    """

    def __init__(
        self, model: nn.Module, pad: int, vocabulary: int | None = None, takes_types: bool = False
    ) -> None:
        super().__init__()
        self.model = model
        self.pad = pad
        self.vocabulary = vocabulary
        self.takes_types = takes_types
        self.direct: DirectMask | None = None

    def forward(self, ids: Tensor) -> Tensor:
        """Logits [rows, outputs] for ids [rows, tokens]. Padding is masked, except at the first position."""
        types = {}
        if self.vocabulary is not None:
            if self.takes_types:
                types["token_type_ids"] = ids // self.vocabulary
            ids = ids % self.vocabulary
        visible = (ids != self.pad) | (torch.arange(ids.shape[1], device=ids.device) == 0)
        mask = visible.long() if self.direct is None else self.direct(visible)
        return self.model(input_ids=ids, attention_mask=mask, **types).logits


@torch.no_grad()
def choose_mask(forward: PaddingMasked, probes: Tensor) -> None:
    """Give `forward` a direct mask, if one reproduces the model's own outputs.

    `probes` must be as wide as the real rows, and one of them full, since a mask may differ with length.
    """
    config: Any = forward.model.config
    window = getattr(config, "sliding_window", None)
    candidates = [DirectMask(), DirectMask(causal=True)]
    if isinstance(window, int) and 0 < window < probes.shape[1]:
        # Other masks are not tried: a window that cuts off little would pass within the tolerance.
        candidates = [DirectMask(window=window)]
    expected = forward(probes)
    for candidate in candidates:
        forward.direct = candidate
        with suppress(Exception), isolated(forward.model, {}):  # many models take the usual mask only
            if torch.allclose(forward(probes), expected, rtol=1e-4, atol=1e-6):
                return
    forward.direct = None
