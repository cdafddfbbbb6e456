"""Mixed precision. Only the model runs in 16 bits: norms, sums and noise are float32 or better."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor

from dptrain.torch_private import (
    HAS_RAW_FP32_PRECISION,
    compiler_is_loaded,
    get_fp32_precision,
    set_fp32_precision,
)

DEFAULT_LOSS_SCALE = 256.0

# torch's `fp32_precision` settings. One that is "none" follows its backend's "all", and that the generic one.
_FLOAT32_SETTINGS = [("generic", "all"), *product(("cuda", "mkldnn"), ("all", "matmul", "conv", "rnn"))]
_CPU_SETTINGS = [key for key in _FLOAT32_SETTINGS if key[0] != "cuda"]
# cuDNN's default is TF32 unless a setting above it says otherwise. torch 2.16 can put that state back. In
# 2.14 it comes back as plain TF32, as it does after torch's own cudnn.flags.
_AS_STORED: dict[str, Any] = {"raw": True} if HAS_RAW_FP32_PRECISION else {}


@dataclass(frozen=True)
class Precision:
    """The dtype that the model runs in, and the factor that its loss is scaled by.

    The loss scale is fixed, because one that reacted to overflows would reveal them. An overflow just makes
    its unit's gradient infinite, and the clipping rule drops that unit.
    """

    dtype: torch.dtype = torch.float32
    loss_scale: float = 1.0

    @staticmethod
    def of(name: str, loss_scale: float | None = None) -> "Precision":
        """The precision called fp32, bf16 or fp16. Only fp16 has a loss scale."""
        if name == "fp16":
            return Precision(torch.float16, loss_scale or DEFAULT_LOSS_SCALE)
        return Precision(torch.bfloat16 if name == "bf16" else torch.float32)

    def autocast(self, device: torch.device) -> AbstractContextManager[object]:
        """A context in which the model runs in this dtype on `device`. For float32 it does nothing."""
        if self.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(device.type, self.dtype)

    def unscaled(self, gradient: Tensor) -> Tensor:
        """The gradient in float32, divided by the loss scale."""
        return gradient.float() if self.loss_scale == 1 else gradient.float() / self.loss_scale


@contextmanager
def exact_gradients(cpu_only: bool = False) -> Iterator[None]:
    """A context that turns off a caller's no_grad, autocast, anomaly detection and default of float64.

    It also turns off TF32 and bf16 in float32 matrix products, convolutions and recurrent layers. Anomaly
    detection would raise an error on one unit's NaN, which must only drop that unit. A model from
    torch.compile runs as the plain one, since the compiler cannot follow the fast engine. Attention does not
    use cuDNN, which makes a plan for each new shape, and Poisson sampling gives one at nearly every step.
    With `cpu_only`, for work that uses no GPU, CUDA's settings may stay, which is quicker.
    """
    with torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
        if _may_round(_CPU_SETTINGS if cpu_only else _FLOAT32_SETTINGS):
            stack.enter_context(_float32_products())
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.is_anomaly_enabled():
            stack.enter_context(torch.autograd.set_detect_anomaly(False))
        if compiler_is_loaded():
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if (
            not cpu_only
            and torch.backends.cuda.cudnn_sdp_enabled()
            and torch.backends.cuda.math_sdp_enabled()
        ):
            stack.callback(torch.backends.cuda.enable_cudnn_sdp, True)
            torch.backends.cuda.enable_cudnn_sdp(False)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield


def _may_round(settings: list[tuple[str, str]]) -> bool:
    return not {get_fp32_precision(*key) for key in settings} <= {"ieee", "none"}


@contextmanager
def _float32_products() -> Iterator[None]:
    """A context in which products of float32 are computed in full float32.

    torch has older and newer settings for this, and raises errors where they disagree, so all are set.
    """
    shown = {key: get_fp32_precision(*key) for key in _FLOAT32_SETTINGS}
    stored = {}
    for key in _FLOAT32_SETTINGS:  # once those above it are cleared, a setting shows its own value
        stored[key] = get_fp32_precision(*key, **_AS_STORED)
        set_fp32_precision(*key, "none")
    with warnings.catch_warnings(action="ignore"):  # torch 2.9 warns, once, of the older settings
        older_matmul = torch.get_float32_matmul_precision()
        older_cudnn = _older_cudnn_flag()
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older_matmul)
        torch.backends.cudnn.allow_tf32 = older_cudnn
        for key in _FLOAT32_SETTINGS:
            set_fp32_precision(*key, stored[key], **_AS_STORED)
            # If it shows another value now, it was cuDNN's default, and followed a setting above it.
            if get_fp32_precision(*key) != shown[key]:
                set_fp32_precision(*key, "none")


def _older_cudnn_flag() -> bool:
    """cudnn.allow_tf32, which torch gives only while the newer settings agree with it."""
    set_fp32_precision("cuda", "conv", "tf32")
    set_fp32_precision("cuda", "rnn", "tf32")
    try:
        return torch.backends.cudnn.allow_tf32
    except RuntimeError:
        return False
