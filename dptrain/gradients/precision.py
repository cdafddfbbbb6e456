"""Mixed precision. Only the model runs in 16 bits: norms, sums and noise are float32 or better."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

DEFAULT_LOSS_SCALE = 256.0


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
def exact_gradients() -> Iterator[None]:
    """A context that turns off a caller's no_grad, autocast, anomaly detection and default of float64.

    It also turns off TF32 and bf16 in float32 matrix products. Anomaly detection would raise an error on one
    unit's NaN, which must only drop that unit. A model from torch.compile runs as the plain one, since the
    compiler cannot follow the fast engine.
    """
    with _full_products(), torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.is_anomaly_enabled():
            stack.enter_context(torch.autograd.set_detect_anomaly(False))
        if "torch._dynamo" in sys.modules:  # or else nothing is compiled, and importing it takes a second
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield


@contextmanager
def _full_products() -> Iterator[None]:
    """torch has an older and a newer setting for this, and raises errors where the two disagree."""
    backends = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    if set(before) <= {"ieee", "none"}:
        yield
        return
    for backend in backends:
        backend.fp32_precision = "ieee"
    older = torch.get_float32_matmul_precision()  # which can be read now, whichever the caller used
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = "none"  # it then follows the setting for all operations, as it may have
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision
