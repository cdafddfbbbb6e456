"""Choosing the device."""

import os
import re
import warnings

import torch

from dptrain.errors import DptrainWarning, SettingError
from dptrain.world_size import rank_count

# What CUDA and ROCm say on a card that is too old or too new for the build.
_NO_KERNEL = re.compile("no kernel image|invalid device function")


def choose_device(wanted: str, precision: str = "fp32") -> torch.device:
    """The device that `device=wanted` means on this machine and rank.

    Ranks that share a machine take the GPUs of their LOCAL_RANK. Any other process keeps torch's current GPU,
    which a caller or a sweep may have set.
    """
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    ranks_here = max(int(os.environ.get("LOCAL_WORLD_SIZE", 1)), local_rank + 1)
    alone = rank_count() == 1
    present = {  # in the order that device=auto prefers
        "cuda": torch.cuda.is_available(),
        "mps": alone and torch.backends.mps.is_available(),
        "cpu": True,
    }
    kind = wanted
    if wanted == "auto":
        kind = next(name for name, is_present in present.items() if is_present)
    if not present.get(kind):
        raise SettingError(
            f"device={kind}: this machine, or its build of torch, has no {kind.upper()} device; "
            "use device=cpu"
        )
    if kind != "cuda":
        return torch.device(kind)
    if ranks_here > torch.cuda.device_count():
        raise SettingError(
            f"{ranks_here} ranks need a GPU each, and this machine has {torch.cuda.device_count()}"
        )
    device = torch.device("cuda", local_rank if ranks_here > 1 else torch.cuda.current_device())
    torch.cuda.set_device(device)
    if not _has_kernels_for(device):
        lack = (
            f"torch {torch.__version__} has no kernels for this GPU, a {torch.cuda.get_device_name(device)}"
        )
        if wanted != "auto":
            raise SettingError(f"device=cuda: {lack}. Install a build that has them, or use device=cpu")
        warnings.warn(f"{lack}, so this runs on the CPU", DptrainWarning, stacklevel=2)
        return torch.device("cpu")
    # By default torch says yes for a T4 or a V100, which only emulate it. Every Mac that has MPS has bf16.
    if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise SettingError("device.precision=bf16: this GPU lacks it; use device.precision=fp16")
    return device


def _has_kernels_for(device: torch.device) -> bool:
    """Any other failure, such as a card that is full, is no reason to leave it, and shows when it is used."""
    try:
        torch.ones(1, device=device).add_(1)
    except RuntimeError as error:
        return not _NO_KERNEL.search(str(error))
    return True
