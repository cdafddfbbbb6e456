"""privacy.insecure_logs: figures of the raw gradients, for debugging. They are NOT private."""

import time
from typing import Any

import torch
from torch import Tensor

from dptrain.metrics.common import finite
from dptrain.training.trainer import Trainer


class InsecureLog:
    """Watches the norms of the leading rank's units."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._norms: list[Tensor] = []
        self._start_anew()
        trainer.mechanism.watch_norms = self._norms.append

    def take(self) -> dict[str, Any]:
        """The figures since the last call, as fields of a line of metrics."""
        norms = torch.cat(self._norms).cpu() if self._norms else torch.zeros(0)
        steps = max(1, self._trainer.steps_done - self._first_step)
        seconds = time.monotonic() - self._began
        self._start_anew()
        return {
            "not_private": True,
            "mean_batch_size": len(norms) / steps,
            "median_gradient_norm": finite(float(norms.nanmedian())),
            "non_finite_units": int((~norms.isfinite()).sum()),
            "seconds_per_step": seconds / steps,
        }

    def _start_anew(self) -> None:
        self._norms.clear()
        self._first_step = self._trainer.steps_done
        self._began = time.monotonic()
