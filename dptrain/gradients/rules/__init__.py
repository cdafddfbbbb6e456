"""The torch functions that the fast engine has rules for. Others get exact gradients too, only slower.

A rule or a rewrite may run outside vmap, on all the units' rows at once. It must then keep each row to
itself, or at least each unit's rows: no value of one unit, not even a NaN, may reach another's result.

To add a rule, subclass `Rule` of rule.py, with a constructor that takes the arguments of the torch function,
and list it in `RULES`. tests/gradients/reference.py has the two checks that it must pass.

A rule's operations are recorded on two and three units, and replayed for any number. Code that reads a
tensor's values, or that depends on the number of units, belongs in a function that is marked `one_step`.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.rules import attention, embedding, normalization, recurrent
from dptrain.gradients.rules.convolution import Convolution, TransposedConvolution, joined_images
from dptrain.gradients.rules.experts import Experts
from dptrain.gradients.rules.linear import Linear, Product, TransposedLinear
from dptrain.gradients.rules.rule import Rule
from dptrain.gradients.rules.vocabulary import TokenLosses, token_losses
from dptrain.torch_private import Operation, grouped_mm, qualified_name_of

RULES: dict[Any, Callable[..., Rule]] = {
    F.linear: Linear,
    torch.addmm: TransposedLinear,
    **dict.fromkeys([torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.mm, Tensor.mm], Product),
    token_losses: TokenLosses,
    **dict.fromkeys([grouped_mm, "transformers::grouped_mm_fallback"], Experts),
    **dict.fromkeys([F.conv1d, F.conv2d, F.conv3d], Convolution),
    **dict.fromkeys([F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d], TransposedConvolution),
    F.embedding: embedding.Embedding,
    F.layer_norm: normalization.LayerNorm,
    F.rms_norm: normalization.RMSNorm,
    F.group_norm: normalization.GroupNorm,
    F.instance_norm: normalization.InstanceNorm,
    F.batch_norm: normalization.FrozenBatchNorm,
}

# Functions that are computed another way, so that vmap or the rules above can reach into them. Each is
# called with the recorder, and then with the arguments of `__torch_function__`.
REWRITES: dict[Any, Callable[..., Any]] = {
    F.scaled_dot_product_attention: attention.fused_attention,
    F.multi_head_attention_forward: attention.multi_head_attention,
    torch.cat: joined_images,
    F.embedding_bag: embedding.embedding_bag,
    Tensor.__getitem__: embedding.indexed_table,
    **dict.fromkeys(recurrent.LAYERS, recurrent.layer),
    **dict.fromkeys(recurrent.CELLS, recurrent.cell),
}


def rule_key(func: Callable[..., Any]) -> object:
    """The function's key in those two tables: itself, or its name if it is one of torch.ops."""
    return qualified_name_of(func) if isinstance(func, Operation) else func
