"""Calling a module on a batch: which tensors it gets, and which of its results are the outputs."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from dptrain.data.rows import Batch
from dptrain.data.source import Encoding
from dptrain.data.structure import Template, children, is_dict
from dptrain.errors import DptrainError


class Network:
    """A module, with the way in which the items of a dataset are passed to it.

    All of an item but its label is input: a tuple's parts by position, and a dict's by keyword. Under a
    user's own loss the label is only a guess, so `fitted` passes as many parts as `forward` asks for.
    """

    def __init__(self, module: nn.Module, encoding: Encoding, fitted: bool = False) -> None:
        self.module, self.encoding = module, encoding
        structure = encoding.structure
        parameters = inspect.signature(module.forward).parameters.values()
        positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        required = sum(p.default is p.empty for p in positional)

        parts = {key: part for key, part in children(structure.template).items() if part is not None}
        inputs = [part for key, part in parts.items() if structure.label not in (key, part)]
        self._positional: list[Template] = inputs
        self._keywords: dict[str, Template] = {}
        self.unused: list[str] = []  # the keys of a dict that `forward` does not take
        if is_dict(structure.template):
            self._by_keyword({key: part for key, part in parts.items() if key != structure.label}, required)
        elif len(inputs) == 1 and is_dict(inputs[0]):
            self._by_keyword(children(inputs[0]), required)
        elif fitted and required and not required <= len(inputs) <= len(positional):
            self._positional = list(parts.values())[:required]

    @property
    def takes_person(self) -> bool:
        """Whether `forward` names the key that dataset.user does."""
        return self.encoding.structure.person in self._keywords

    def item(self, batch: Batch) -> Any:
        """The batch in the structure of one item, each tensor with a leading row axis."""
        return self.encoding.structure.filled(self.encoding.structure.template, batch)

    def __call__(self, batch: Batch) -> Any:
        """Whatever the module returns for the batch's inputs."""
        filled = self.encoding.structure.filled
        return self.module(
            *(filled(part, batch) for part in self._positional),
            **{key: filled(part, batch) for key, part in self._keywords.items()},
        )

    def outputs(self, batch: Batch) -> Tensor:
        """The module's outputs [rows, ...] in float32: the tensor that it returns, or that one's `logits`."""
        return logits(self(batch)).float()

    def _by_keyword(self, inputs: dict[str, Template], required: int) -> None:
        parameters = inspect.signature(self.module.forward).parameters
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
        named = {key: part for key, part in inputs.items() if key in parameters}
        offered = {key: part for key, part in inputs.items() if key != self.encoding.structure.person} | named
        self._positional = []
        if named or (takes_any and not required):
            self._keywords = offered if takes_any else named
            self.unused = [key for key in offered if key not in self._keywords]
        elif len(offered) == 1:
            self._positional = list(offered.values())
        elif required == 1:  # its one argument is the dict itself
            self._positional = [{"dict": inputs}]
        else:
            self._keywords = offered  # which fails, with Python's message on the names


def logits(result: Any) -> Tensor:
    """The outputs in a model's result: the tensor itself, or its `logits` attribute or key."""
    found = result.get("logits", result) if isinstance(result, Mapping) else getattr(result, "logits", result)
    if not isinstance(found, Tensor):
        raise DptrainError(
            f"the model must return a tensor, or something with `logits`, not a {type(result).__name__}: "
            "return the logits alone, or give a loss of your own (objective=custom)"
        )
    return found
