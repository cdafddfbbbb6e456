"""The lines of metrics.jsonl, for TensorBoard too."""

from pathlib import Path
from types import ModuleType
from typing import Any

from dptrain.extras import require
from dptrain.files import writing


def require_tensorboard() -> ModuleType:
    """TensorBoard's module of events, or an error that names the extra."""
    require("tensorboard", "tensorboard", "train.tensorboard=true")
    return require("tensorboard.compat.proto.event_pb2", "tensorboard", "train.tensorboard=true")


class TensorBoardLog:
    """One event file, which is made at the first line.

    TensorBoard's own writer would put the time into its name and its events, and that depends on the data.
    """

    def __init__(self, folder: Path) -> None:
        self._file = folder / "events.out.tfevents.0.dptrain"

    def add(self, line: dict[str, Any]) -> None:
        """Write one line of metrics."""
        event = require_tensorboard().Event(step=line["step"])
        from tensorboard.summary.writer.record_writer import RecordWriter

        for name, value in line.items():
            if name != "step" and value is not None:
                event.summary.value.add(tag=name, simple_value=value)
        with writing(self._file):
            self._file.parent.mkdir(exist_ok=True)
            with self._file.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
