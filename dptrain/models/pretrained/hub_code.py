"""Keeping transformers from running code that it downloads.

With the `kernels` package installed, it fetches compiled kernels from the hub and imports them: by default on
a GPU, when a model's own config.json names one, and for some architectures as they are built.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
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

    hub = _hub_module()
    package = sys.modules.get("kernels")
    if package is not None and not hasattr(hub, "get_kernel_hub"):
        raise DptrainError(
            "this version of transformers fetches kernels in a way that dptrain cannot turn off, and dptrain "
            "runs no downloaded code: pip uninstall kernels"
        )
    with ExitStack() as undo:
        for owner, function in ((hub, "get_kernel_hub"), (package, "get_kernel")):
            if hasattr(owner, function):
                undo.callback(setattr, owner, function, getattr(owner, function))
                setattr(owner, function, refuse)
        if "kernels" not in sys.modules:  # None there makes any import of it fail
            undo.callback(sys.modules.pop, "kernels", None)
            sys.modules["kernels"] = None  # type: ignore[assignment]
        yield


def _hub_module() -> ModuleType | None:
    """The module through which transformers fetches kernels. It imports `kernels`, if it can use that."""
    try:
        return importlib.import_module("transformers.integrations.hub_kernels")
    except ModuleNotFoundError:
        return None
