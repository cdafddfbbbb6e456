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
from dptrain.gradients.checks.id_inputs import CastsToIds
from dptrain.gradients.engine import any_tensor
from dptrain.gradients.isolation import isolated

_POSITIONAL_KINDS = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Network:
    """A module, with the way in which the items of a dataset are passed to it.

    Every part of an item but its label is an input: a tuple's parts go by position, and a dict's by keyword.
    Under a user's own loss, which part is the label is only a guess. With `fitted`, a `forward` that cannot
    take that number of inputs therefore gets the item's first parts, as many as it requires.
    """

    def __init__(self, module: nn.Module, encoding: Encoding, fitted: bool = False) -> None:
        self.module = module
        self.encoding = encoding
        structure = encoding.structure
        parameters = inspect.signature(module.forward).parameters.values()
        positional = [parameter for parameter in parameters if parameter.kind in _POSITIONAL_KINDS]
        required = sum(parameter.default is parameter.empty for parameter in positional)

        parts = {key: part for key, part in children(structure.template).items() if part is not None}
        inputs = [part for key, part in parts.items() if structure.label not in (key, part)]
        self._positional: list[Template] = inputs
        self._keywords: dict[str, Template] = {}
        # The tensors of bytes that the module takes as ids, each with the number that it was divided by.
        self._byte_ids: dict[str, int] = {}
        self.unused: list[str] = []  # the keys of a dict that `forward` does not take
        if is_dict(structure.template):
            self._pass_dict({key: part for key, part in parts.items() if key != structure.label}, required)
        elif len(inputs) == 1 and is_dict(inputs[0]):
            self._pass_dict(children(inputs[0]), required)
        elif fitted and required and not required <= len(inputs) <= len(positional):
            self._positional = list(parts.values())[:required]

    @property
    def takes_person(self) -> bool:
        """Whether `forward` names the key that dataset.user does."""
        return self.encoding.structure.person in self._keywords

    @torch.no_grad()
    def settle_bytes(self, probe: Probe, *runs: Callable[[Batch], object]) -> None:
        """Decide which tensors of bytes are passed as int64 ids from now on, and which as they are stored.

        Nothing in the data tells pixels from tokens, so the model decides, on made-up rows. The first choice
        that works is kept: none as ids, then each alone, then all. The choices are tried on each of `runs`,
        such as a user's loss, and last on the module itself.
        """
        byte_scales = {}
        for spec in self.encoding.structure.specs:
            if spec.byte_scale or spec.dtype == "uint8":
                byte_scales[spec.name] = spec.byte_scale or 1
        if not byte_scales:
            return
        choices: list[dict[str, int]] = [{}]
        if len(byte_scales) > 1:
            choices += [{name: scale} for name, scale in byte_scales.items()]
        choices.append(byte_scales)
        for run, choice in product([*runs, self.__call__], choices):
            self._byte_ids = choice
            scaled = [name for name, scale in byte_scales.items() if scale > 1 and name not in choice]
            if any(self._works(run, variant.batch(2), scaled) for variant in probe.variants()):
                return
        self._byte_ids = {}

    def item(self, batch: Batch) -> Any:
        """The batch in the structure of one item, each tensor with a leading row axis."""
        return self.encoding.structure.filled(self.encoding.structure.template, self._with_ids(batch))

    def __call__(self, batch: Batch) -> Any:
        """Whatever the module returns for the batch's inputs."""
        structure = self.encoding.structure
        batch = self._with_ids(batch)
        arguments = [structure.filled(part, batch) for part in self._positional]
        keywords = {key: structure.filled(part, batch) for key, part in self._keywords.items()}
        return self.module(*arguments, **keywords)

    def outputs(self, batch: Batch) -> Tensor:
        """The module's outputs [rows, ...] in float32: the tensor that it returns, or that one's `logits`."""
        return with_row_axis(logits(self(batch)), len(any_tensor(batch))).float()

    def _works(self, run: Callable[[Batch], object], batch: Batch, scaled: list[str]) -> bool:
        """Whether `run` works, without casting the `scaled` bytes to ids itself, which would make all 0."""
        try:
            with isolated(self.module, {}), CastsToIds() as casts:
                run(batch)
            cast = {tensor.untyped_storage().data_ptr() for tensor in casts.floats}
        except Exception:  # the user's own code
            return False
        return not any(batch[name].untyped_storage().data_ptr() in cast for name in scaled)

    def _with_ids(self, batch: Batch) -> Batch:
        scales = {name: scale for name, scale in self._byte_ids.items() if name in batch}
        return batch | {name: (batch[name].float() * scale).round().long() for name, scale in scales.items()}

    def _pass_dict(self, inputs: dict[str, Template], required: int) -> None:
        """Decide how a dict's `inputs` reach a `forward` that has `required` arguments without a default."""
        parameters = inspect.signature(self.module.forward).parameters
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        named = {key: part for key, part in inputs.items() if key in parameters}
        # A person's id is an input only if `forward` asks for it by name.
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
            self._keywords = offered  # the call will fail, and Python's message names the arguments


def with_row_axis(outputs: Tensor, rows: int) -> Tensor:
    """The outputs, with the axis put back that a `squeeze()` takes from a batch of one row."""
    if rows == 1 and outputs.shape[:1] != (1,):
        return outputs[None]
    return outputs


def logits(result: Any) -> Tensor:
    """The outputs in a model's result: the tensor itself, or its `logits` attribute or key."""
    outputs = result.get("logits") if isinstance(result, Mapping) else getattr(result, "logits", result)
    if not isinstance(outputs, Tensor):
        raise DptrainError(
            f"the model must return a tensor, or something with `logits`, not a {type(result).__name__}: "
            "return the logits alone, or give a loss of your own (objective=custom)"
        )
    return outputs
