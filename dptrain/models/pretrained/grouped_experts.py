"""Choosing how a mixture of experts of the transformers package applies its experts."""

from typing import Any

from torch import nn


def use_grouped_products(module: nn.Module) -> None:
    """Where the choice is left to transformers, take its grouped product, which has a rule.

    On a GPU, transformers would copy an expert for each token of a short row. Under torch.vmap it sees one
    row alone, and cannot tell that a whole chunk is running, or that gradients are wanted.
    """
    for layer in module.modules():
        if hasattr(type(layer), "get_experts_implementation"):
            model: Any = layer
            chosen = model.get_experts_implementation()
            if "auto" in chosen.values():
                grouped = {part: "grouped_mm" if way == "auto" else way for part, way in chosen.items()}
                model.set_experts_implementation(grouped)
