"""Checkpoints and other files of tensors, as safetensors: a format that runs no code when it is read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import torch
from safetensors import SafetensorError, deserialize, safe_open
from safetensors.torch import save
from torch import Tensor

from dptrain.deferred import Deferred, deferred
from dptrain.errors import DptrainError, brief
from dptrain.files import replacing, write_whole
from dptrain.models.checksums import checksum, raw_bytes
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
            write_tensors(folder.frozen, frozen, {"crc32": crc})
        if _saved_checksum(folder.frozen) == crc:
            metadata[_FROZEN] = crc
        else:  # a user's own loop has changed them
            state = state | frozen
    metadata["crc32"] = checksum(state)
    write_tensors(folder.checkpoint, state, metadata, keep_old_as=folder.previous_checkpoint)


def load_checkpoint(
    folder: RunFolder, steps_charged: int, lazily: bool = False
) -> tuple[dict[str, Tensor], int] | None:
    """The latest state and its step, or None without a checkpoint. `lazily` is as in `read_tensors`."""
    path = next((path for path in (folder.checkpoint, folder.previous_checkpoint) if path.exists()), None)
    if path is None:
        return None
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


def write_tensors(
    path: Path,
    tensors: dict[str, Tensor],
    metadata: dict[str, str] | None = None,
    keep_old_as: Path | None = None,
) -> None:
    """Replace a safetensors file in one step. Deferred tensors are fetched and written one at a time."""
    if not any(isinstance(tensor, Deferred) for tensor in tensors.values()):
        write_whole(path, tensor_bytes(tensors, metadata), keep_old_as)
        return
    # The library's writer needs all the tensors in memory at once. Wide types come first, to stay aligned.
    names = sorted(tensors, key=lambda name: -tensors[name].element_size())
    header: dict[str, Any] = {"__metadata__": {"format": "pt"} | (metadata or {})}
    end = 0
    for name in names:
        tensor, start, end = tensors[name], end, end + tensors[name].nbytes
        header[name] = {
            "dtype": _type_name(tensor.dtype),
            "shape": tensor.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path, keep_old_as) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.write(raw_bytes(tensors[name]))


@cache
def _type_name(dtype: torch.dtype) -> str:
    ((_, described),) = deserialize(save({"": torch.zeros(1, dtype=dtype, device="cpu")}))
    return str(described["dtype"])


def read_tensors(path: Path, lazily: bool = False) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors of a safetensors file by name, and its metadata. `lazily`, each is read when it is used."""
    if not path.is_file():
        raise DptrainError(f"no such file: {path}")

    def read(name: str) -> Tensor:
        with _opened(path) as file:  # opened anew, since pages that were read count as memory until it closes
            return cast(Tensor, file.get_tensor(name).clone())

    with _opened(path) as file:
        mapped = ((name, file.get_tensor(name)) for name in file.offset_keys())
        return {
            name: deferred(tensor, partial(read, name)) if lazily else tensor.clone()
            for name, tensor in mapped
        }, file.metadata() or {}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise damaged(path, brief(error)) from error
