"""A module as a pure function of one flat vector of weights per task."""

from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.func import vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from dptrain.errors import DptrainError
from dptrain.gradients.cudnn import recurrence_without_cudnn
from dptrain.gradients.isolation import isolated
from dptrain.gradients.lookups import BoundedLookups
from dptrain.models.network import logits, with_row_axis
from dptrain.objectives.meta.implicit import TaskLoss
from dptrain.objectives.meta.task_settings import TaskShape


class Learner:
    """Runs a module on flat weights [tasks, n] in place of its own parameters.

    The vector holds the parameters that require grad, in the order of `module.parameters()`. `local` names
    further parameters, which also adapt within a task but whose starting values are not trained.
    """

    def __init__(self, module: nn.Module, local: Collection[str] = ()) -> None:
        self.module = module
        self.adapted = {
            name: value for name, value in module.named_parameters() if value.requires_grad or name in local
        }

    def start(self, tasks: int) -> Tensor:
        """[tasks, n]: a copy of the module's weights for each task."""
        return torch.cat([value.detach().flatten() for value in self.adapted.values()]).repeat(tasks, 1)

    def unflatten(self, weights: Tensor) -> dict[str, Tensor]:
        """Flat weights [..., n] split into one tensor [..., *parameter shape] for each parameter, by name."""
        parts = weights.split([value.numel() for value in self.adapted.values()], dim=-1)
        return {
            name: part.reshape((*weights.shape[:-1], *value.shape))
            for (name, value), part in zip(self.adapted.items(), parts, strict=True)
        }

    def outputs(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """[tasks, rows, outputs], for weights [tasks, n] and inputs [tasks, rows, ...]."""
        # The fused kernels of attention and of recurrent layers have no second derivative.
        with sdpa_kernel(SDPBackend.MATH), recurrence_without_cudnn(inputs.device):
            if len(weights) == 1:
                return self._forward(weights.squeeze(0), inputs[0]).unsqueeze(0)
            return vmap(self._forward)(weights, inputs)

    def loss(self, inputs: Tensor, targets: Tensor) -> TaskLoss:
        """A function from weights [tasks, n] to each task's mean cross-entropy [tasks] on these rows."""

        def cross_entropy(weights: Tensor) -> Tensor:
            scores = self.outputs(weights, inputs).log_softmax(dim=2)
            return -scores.gather(2, targets.unsqueeze(2)).mean(dim=(1, 2))

        return cross_entropy

    def _forward(self, weights: Tensor, inputs: Tensor) -> Tensor:
        # The other parameters are copied too, so that whatever a layer writes to them reaches neither the
        # next task nor the run's own weights.
        rest = self.module.named_parameters()
        copies = {name: value.clone() for name, value in rest if name not in self.adapted}
        with isolated(self.module, copies | self.unflatten(weights)), BoundedLookups():
            return with_row_axis(logits(self.module(inputs.clone())), len(inputs))


def zero_head(module: nn.Module, policy: str, shape: TaskShape) -> list[str]:
    """Set the last layer to zero and freeze it, if `policy` calls for that. Returns its parameters' names.

    Classes are assigned to a task's outputs at random, so no output has better starting weights than another.
    Training them would only make them wander, and would take most of the clipping bound.
    """
    if policy == "learned" or (policy == "auto" and shape.personal):
        return []
    trained = {name: value for name, value in module.named_parameters() if value.requires_grad}
    path = list(trained)[-1].rpartition(".")[0]
    head = module.get_submodule(path)
    head_names = [name for name in trained if name.rpartition(".")[0] == path]
    is_head = (
        isinstance(head, nn.Linear) and head.out_features == shape.ways and f"{path}.weight" in head_names
    )
    other_layers = set(trained) - {*head_names, "gates"}
    if not is_head or not other_layers:
        if policy == "auto":
            return []
        raise DptrainError(
            "objective.head=zero needs a model that ends in nn.Linear and trains other layers too"
        )
    for name in head_names:
        nn.init.zeros_(trained[name]).requires_grad_(False)
    return head_names
