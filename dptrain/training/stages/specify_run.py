"""Stage 1: from the settings to the objective, the device and the starting weights. No data is read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from dptrain.config import Config
from dptrain.config.loading import flattened
from dptrain.config.parsed import ParsedSettings
from dptrain.devices import choose_device
from dptrain.errors import SettingError
from dptrain.objectives import build_objective
from dptrain.objectives.objective import Objective, UserLoss
from dptrain.reports.tensorboard import require_tensorboard
from dptrain.runs.folder import RunFolder
from dptrain.runs.starting_point import StartingPoint, starting_point
from dptrain.training.sharded_trainer import require_torchrun
from dptrain.training.user_optimizer import OptimizerFactory

# Gets each line of metrics.jsonl, and returns True to end the run.
Callback = Callable[[dict[str, Any]], Any]


@dataclass(frozen=True)
class UserParts:
    """What a Python caller hands over in place of settings."""

    model: nn.Module | None = None
    dataset: Any = None
    loss: UserLoss | None = None
    optimizer: OptimizerFactory | None = None
    callback: Callback | None = None
    own_loop: bool = False  # the caller applies each gradient, so the job has no optimizer


@dataclass(frozen=True)
class RunSpec:
    """All that the user asked for. Every later stage reads it."""

    settings: ParsedSettings
    parts: UserParts
    objective: Objective
    device: torch.device
    start: StartingPoint

    @property
    def config(self) -> Config:
        """The typed settings."""
        return self.settings.config


def specify_run(settings: ParsedSettings, parts: UserParts, folder: RunFolder | None = None) -> RunSpec:
    """Refuse what this machine cannot do, and build what the settings name."""
    config = settings.config
    objective = checked_objective(settings)
    if parts.loss is not None:
        objective.use_loss(parts.loss)
    device = choose_device(config.device.kind, config.device.precision)
    if config.train.tensorboard:
        require_tensorboard()
    resumed = folder is not None and folder.plan.exists()
    if config.train.shard and not resumed:  # A single process may resume a sharded run.
        require_torchrun()
    return RunSpec(settings, parts, objective, device, starting_point(config))


def checked_objective(settings: ParsedSettings) -> Objective:
    """The run's objective, once the other settings are known to work with it."""
    objective = build_objective(settings.config.objective)
    values = flattened(settings.plain)
    for conflict in objective.conflicts():
        if not conflict.allowed(values.get(conflict.key)):
            raise SettingError(conflict.message)
    return objective
