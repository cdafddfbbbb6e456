"""Copying to a device. It is here because the noise needs it, and the privacy code stands alone."""

import torch
from torch import Tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on `device`, by a copy that does not make the host wait for a GPU."""
    if not tensor.is_cpu or device.type in ("cpu", "mps"):  # MPS could read the memory after it is freed
        return tensor.to(device)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)
