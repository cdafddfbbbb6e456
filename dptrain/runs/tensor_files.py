"""Files of tensors, as safetensors: a format that runs no code when it is read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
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
from dptrain.models.checksums import raw_bytes
from dptrain.runs.folder import damaged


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
        tensor = tensors[name]
        start = end
        end = start + tensor.nbytes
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


def read_tensors(path: Path, lazily: bool = False) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors of a safetensors file by name, and its metadata. `lazily`, each is read when it is used."""
    if not path.is_file():
        raise DptrainError(f"no such file: {path}")

    def read(name: str) -> Tensor:
        # It is opened anew, since the pages that were read count as memory until it is closed.
        with _opened(path) as file:
            return cast(Tensor, file.get_tensor(name).clone())

    with _opened(path) as file:
        tensors = {}
        for name in file.offset_keys():
            mapped = file.get_tensor(name)
            tensors[name] = deferred(mapped, partial(read, name)) if lazily else mapped.clone()
        return tensors, file.metadata() or {}


@cache
def _type_name(dtype: torch.dtype) -> str:
    ((_, described),) = deserialize(save({"": torch.zeros(1, dtype=dtype, device="cpu")}))
    return str(described["dtype"])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise damaged(path, brief(error)) from error
