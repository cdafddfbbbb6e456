"""Calling a module on a batch: which tensors it gets, and which of its results are the outputs."""

import inspect
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from dptrain.data.encoding import Encoding
from dptrain.data.rows import Batch
from dptrain.data.structure import Template, children, is_dict
from dptrain.data.synthetic import Probe
from dptrain.errors import DptrainError
from dptrain.gradients.engine import any_tensor
from dptrain.gradients.isolation import isolated
from dptrain.gradients.lookups import CastsToIds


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
        self._ids: dict[
            str, int
        ] = {}  # the tensors of bytes that it takes as ids, and what they were divided by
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

    @torch.no_grad()
    def settle_bytes(self, probe: Probe, *runs: Callable[[Batch], object]) -> None:
        """Pass bytes as ids from now on, if the module or one of `runs` fails on them as they are stored.

        Nothing in the data tells pixels from tokens, so the model decides, on made-up rows.
        """
        specs = self.encoding.structure.specs
        stored = {
            spec.name: spec.byte_scale or 1 for spec in specs if spec.byte_scale or spec.dtype == "uint8"
        }
        choices = [{}, *({name: scale} for name, scale in stored.items() if len(stored) > 1), stored]
        for run, choice in product([*runs, self.__call__], choices) if stored else ():
            self._ids = choice
            scaled = [name for name, scale in stored.items() if scale > 1 and name not in choice]
            if any(self._takes(run, variant.batch(2), scaled) for variant in probe.variants()):
                return
        self._ids = {}

    def item(self, batch: Batch) -> Any:
        """The batch in the structure of one item, each tensor with a leading row axis."""
        return self.encoding.structure.filled(self.encoding.structure.template, self._with_ids(batch))

    def __call__(self, batch: Batch) -> Any:
        """Whatever the module returns for the batch's inputs."""
        filled, batch = self.encoding.structure.filled, self._with_ids(batch)
        return self.module(
            *(filled(part, batch) for part in self._positional),
            **{key: filled(part, batch) for key, part in self._keywords.items()},
        )

    def outputs(self, batch: Batch) -> Tensor:
        """The module's outputs [rows, ...] in float32: the tensor that it returns, or that one's `logits`."""
        return with_row_axis(logits(self(batch)), len(any_tensor(batch))).float()

    def _takes(self, run: Callable[[Batch], object], batch: Batch, scaled: list[str]) -> bool:
        """Whether `run` works, without casting the `scaled` bytes to ids itself, which would make all 0."""
        try:
            with isolated(self.module, {}), CastsToIds() as casts:
                run(batch)
            cast = {tensor.untyped_storage().data_ptr() for tensor in casts.floats}
        except Exception:  # the user's own code
            return False
        return not any(batch[name].untyped_storage().data_ptr() in cast for name in scaled)

    def _with_ids(self, batch: Batch) -> Batch:
        scales = {name: scale for name, scale in self._ids.items() if name in batch}
        return batch | {name: (batch[name].float() * scale).round().long() for name, scale in scales.items()}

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


def with_row_axis(outputs: Tensor, rows: int) -> Tensor:
    """The outputs, with the axis put back that a `squeeze()` takes from a batch of one row."""
    return outputs[None] if rows == 1 and outputs.shape[:1] != (1,) else outputs


def logits(result: Any) -> Tensor:
    """The outputs in a model's result: the tensor itself, or its `logits` attribute or key."""
    found = result.get("logits", result) if isinstance(result, Mapping) else getattr(result, "logits", result)
    if not isinstance(found, Tensor):
        raise DptrainError(
            f"the model must return a tensor, or something with `logits`, not a {type(result).__name__}: "
            "return the logits alone, or give a loss of your own (objective=custom)"
        )
    return found
