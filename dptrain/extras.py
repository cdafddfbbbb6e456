"""Optional packages, and the pre-trained models that they fetch."""

import importlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from dptrain.errors import DptrainError, brief


def require(module: str, extra: str, needed_by: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DptrainError(
            f'{needed_by} needs {module}. In your clone of dptrain, run: pip install ".[{extra}]"'
        ) from error


@contextmanager
def pretrained(name: str | None, example: str) -> Iterator[None]:
    """Wraps the loading of model.name. The hub's clients raise many unrelated errors."""
    if not name:
        raise DptrainError(
            f"set model.name to a pre-trained model, such as {example}, or to a folder with one"
        )
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield
    except DptrainError:
        raise
    except Exception as error:
        raise DptrainError(
            f"model.name={name} cannot be loaded: {brief(error)}\nCheck the name (such as {example}). "
            "Without a network, it must be in the Hugging Face cache or be a folder."
        ) from error
