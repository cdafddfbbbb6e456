"""Checkpoints and other files of tensors, as safetensors: a format that runs no code when it is read."""

import zlib
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dptrain.errors import DptrainError, brief
from dptrain.files import write_whole
from dptrain.runs.folder import FORMAT_VERSION, RunFolder, damaged, refuse_newer


def save_checkpoint(folder: RunFolder, state: dict[str, Tensor], steps: int) -> None:
    """Save the state after `steps` steps. The checkpoint before is kept, in case this one is damaged."""
    metadata = {"format_version": str(FORMAT_VERSION), "steps": str(steps), "crc32": checksum(state)}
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
    return state, int(metadata["steps"])


def checksum(state: dict[str, Tensor]) -> str:
    """The CRC-32 of the tensors' values, in the order of their names."""
    crc = 0
    for name in sorted(state):
        crc = zlib.crc32(state[name].detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data, crc)
    return str(crc)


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
