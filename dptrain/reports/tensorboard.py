"""The lines of metrics.jsonl, for TensorBoard too."""

from pathlib import Path
from types import ModuleType
from typing import Any

from dptrain.extras import require
from dptrain.files import writing


def require_tensorboard() -> ModuleType:
    """torch's TensorBoard module, or an error that names the extra."""
    require("tensorboard", "tensorboard", "train.tensorboard=true")
    return require("torch.utils.tensorboard", "tensorboard", "train.tensorboard=true")


class TensorBoardLog:
    """Event files in one folder, which is made at the first line."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: Any = None

    def add(self, line: dict[str, Any]) -> None:
        """Write one line of metrics."""
        with writing(self._folder):
            self._writer = self._writer or require_tensorboard().SummaryWriter(self._folder)
            for name, value in line.items():
                if name != "step" and value is not None:
                    # No wall time: how long steps take depends on the data.
                    self._writer.add_scalar(name, value, line["step"], walltime=0.0)
            self._writer.flush()

    def close(self) -> None:
        """End the log, once the last line has been added."""
        self._writer.close()
