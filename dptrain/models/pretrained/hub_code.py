"""Keeping transformers from running code that it downloads.

With the `kernels` package installed, it fetches compiled kernels from the hub and imports them: by default on
a GPU, when a model's own config.json names one, and for some architectures as they are built.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from dptrain.errors import DptrainError

# For `from_pretrained` and `from_config`. None takes transformers' own choice in place of config.json's.
OWN_CODE_ONLY = {"trust_remote_code": False, "attn_implementation": None, "experts_implementation": None}


@contextmanager
def no_hub_kernels(name: str | None) -> Iterator[None]:
    """Within this context, a model that asks for a kernel gets an error. Most then use torch's operations."""

    def refuse(kernel: str, *_: Any, **__: Any) -> NoReturn:
        raise DptrainError(
            f"model.name={name} needs the kernel {kernel}, and dptrain runs no downloaded code"
        )

    hub = vars(importlib.import_module("transformers.integrations.hub_kernels"))
    if "get_kernel_hub" not in hub:  # the `kernels` package is not installed, so nothing can be fetched
        yield
        return
    fetch = hub["get_kernel_hub"]
    hub["get_kernel_hub"] = refuse
    try:
        yield
    finally:
        hub["get_kernel_hub"] = fetch
