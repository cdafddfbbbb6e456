"""The torch functions that the fast engine has rules for. Others get exact gradients too, only slower."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from dptrain.gradients.rules import attention, normalization, recurrent
from dptrain.gradients.rules.convolution import Convolution
from dptrain.gradients.rules.embedding import Embedding
from dptrain.gradients.rules.linear import Linear, TransposedLinear
from dptrain.gradients.rules.rule import Rule
from dptrain.gradients.rules.vocabulary import TokenLosses, token_losses

RULES: dict[Callable[..., Any], Callable[..., Rule]] = {
    F.linear: Linear,
    torch.addmm: TransposedLinear,
    token_losses: TokenLosses,
    F.conv1d: Convolution,
    F.conv2d: Convolution,
    F.conv3d: Convolution,
    F.embedding: Embedding,
    F.layer_norm: normalization.LayerNorm,
    F.rms_norm: normalization.RMSNorm,
    F.group_norm: normalization.GroupNorm,
    F.instance_norm: normalization.InstanceNorm,
    F.batch_norm: normalization.FrozenBatchNorm,
}

# Functions that are computed another way, so that vmap or the rules above can reach into them.
REWRITES: dict[Callable[..., Any], Callable[..., Any]] = {
    F.scaled_dot_product_attention: attention.fused_attention,
    F.multi_head_attention_forward: attention.multi_head_attention,
    **dict.fromkeys(recurrent.CELLS, recurrent.recurrent),
}
