"""Checkpoints and other files of tensors, as safetensors: a format that runs no code when it is read."""

from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dptrain.errors import DptrainError, brief
from dptrain.files import write_whole
from dptrain.models.checksums import checksum
from dptrain.runs.folder import FORMAT_VERSION, RunFolder, damaged, refuse_newer

_FROZEN = "frozen_crc32"  # in the metadata of a checkpoint that leaves weights to frozen.safetensors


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
            write_whole(folder.frozen, tensor_bytes(frozen, {"crc32": crc}))
        if _saved_checksum(folder.frozen) == crc:
            metadata[_FROZEN] = crc
        else:  # a user's own loop has changed them
            state = state | frozen
    metadata["crc32"] = checksum(state)
    write_whole(folder.checkpoint, tensor_bytes(state, metadata), keep_old_as=folder.previous_checkpoint)


def load_checkpoint(folder: RunFolder, steps_charged: int) -> tuple[dict[str, Tensor], int] | None:
    """The latest state and its step, or None if no checkpoint was written."""
    path = next((path for path in (folder.checkpoint, folder.previous_checkpoint) if path.exists()), None)
    if path is None:
        return None
    try:
        state, metadata = read_tensors(path)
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
        frozen, _ = read_tensors(folder.frozen)
        if checksum(frozen) != metadata[_FROZEN]:
            raise damaged(folder.frozen, "its checksum is wrong")
        state |= frozen
    return state, int(metadata["steps"])


def _saved_checksum(path: Path) -> str | None:
    with suppress(SafetensorError, OSError), safe_open(path, "pt") as file:
        return (file.metadata() or {}).get("crc32")
    return None


def tensor_bytes(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """The contents of a safetensors file. Tied weights are copied, and stored under all their names."""
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    return save(copies, {"format": "pt"} | (metadata or {}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors of a safetensors file by name, and its metadata."""
    if not path.is_file():
        raise DptrainError(f"no such file: {path}")
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.offset_keys()}, file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise damaged(path, brief(error)) from error
