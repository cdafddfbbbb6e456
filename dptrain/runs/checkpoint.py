"""Saving and loading the state of a run between two steps."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from torch import Tensor

from dptrain.errors import DptrainError
from dptrain.models.checksums import checksum
from dptrain.runs.folder import FORMAT_VERSION, RunFolder, damaged, refuse_newer
from dptrain.runs.tensor_files import read_tensors, write_tensors

_FROZEN = "frozen_crc32"  # in the metadata of a checkpoint that leaves weights to frozen.safetensors


class Checkpoint(NamedTuple):
    """A trainer's state, and the number of steps after which it was saved."""

    state: dict[str, Tensor]
    steps: int


def save_checkpoint(
    folder: RunFolder, state: dict[str, Tensor], steps: int, frozen: dict[str, Tensor] | None = None
) -> None:
    """Save the state after `steps` steps. The checkpoint before is kept, in case this one is damaged.

    The `frozen` weights are written just once, to a file of their own.
    """
    metadata = {"format_version": str(FORMAT_VERSION), "steps": str(steps)}
    if frozen:
        crc = checksum(frozen)
        if not folder.frozen.exists():
            write_tensors(folder.frozen, frozen, {"crc32": crc})
        if _saved_checksum(folder.frozen) == crc:
            metadata[_FROZEN] = crc
        else:  # A user's own loop has changed them.
            state = state | frozen
    metadata["crc32"] = checksum(state)
    write_tensors(folder.checkpoint, state, metadata, keep_old_as=folder.previous_checkpoint)


def load_checkpoint(folder: RunFolder, steps_charged: int, lazily: bool = False) -> Checkpoint:
    """The latest checkpoint, or an empty one at step 0 if there is none. `lazily` is as in `read_tensors`."""
    path = folder.checkpoint if folder.checkpoint.exists() else folder.previous_checkpoint
    if not path.exists():
        return Checkpoint(state={}, steps=0)
    try:
        state, metadata = read_tensors(path, lazily)
        if metadata.get("crc32") != checksum(state):
            raise DptrainError(f"{path} is damaged: its checksum is wrong")
    except DptrainError as error:
        earlier = path == folder.checkpoint and folder.previous_checkpoint.exists()
        source = folder.previous_checkpoint.name if earlier else "the initial weights"
        raise DptrainError(
            f"{error}\nDelete it to resume from {source}; the steps since then stay charged."
        ) from error
    refuse_newer(path, metadata.get("format_version"))
    if int(metadata["steps"]) > steps_charged:
        raise DptrainError(
            f"{folder.ledger} counts fewer steps than {path.name}: what was spent is no longer known"
        )
    if _FROZEN in metadata:
        frozen, _ = read_tensors(folder.frozen, lazily)
        if checksum(frozen) != metadata[_FROZEN]:
            raise damaged(folder.frozen, "its checksum is wrong")
        state |= frozen
    return Checkpoint(state, int(metadata["steps"]))


def _saved_checksum(path: Path) -> str | None:
    with suppress(SafetensorError, OSError), safe_open(path, "pt") as file:
        return (file.metadata() or {}).get("crc32")
    return None
