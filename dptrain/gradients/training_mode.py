"""The mode that a model trains in: dropout is on, and no layer writes to its buffers."""

from torch import nn

from dptrain.gradients import spectral
from dptrain.torch_private import BatchOrInstanceNorm


def set_training(module: nn.Module) -> None:
    """Put the module in training mode, except for the layers that would then write to their buffers."""
    module.train()
    for layer in module.modules():
        keeps_statistics = isinstance(layer, BatchOrInstanceNorm) and layer.track_running_stats
        if keeps_statistics or spectral.iterates(layer):
            layer.eval()


class TrainingMode:
    """Gets a module ready for each step, at little cost where nothing has to change."""

    def __init__(self, module: nn.Module) -> None:
        set_training(module)
        self._module = module
        self._modes = [(layer, layer.training) for layer in module.modules()]
        self._is_spectral = any(map(spectral.iterates, module.modules()))

    def begin_step(self) -> None:
        """Return to training mode, which a caller's code may have left, and make any power iteration."""
        if any(layer.training != mode for layer, mode in self._modes):
            set_training(self._module)
        if self._is_spectral:
            spectral.power_iteration(self._module)
