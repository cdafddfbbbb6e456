"""Loading a user's function or class from FILE.py:NAME or package.module:NAME."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from dptrain.errors import DptrainError, brief

_PREFIX = "dptrain_user_"  # of the name of a module that is a user's file


def call_target(key: str, target: str | None, *arguments: Any) -> Any:
    """Call what the setting `key` names. Any failure becomes a message that names the setting."""
    function = find_target(key, target)
    try:
        return function(*arguments)
    except Exception as error:
        raise DptrainError(f"{key}={target} failed when called: {brief(error)}") from error


def find_target(key: str, target: str | None) -> Callable[..., Any]:
    """The function or class that the setting `key` names."""
    if target is None:
        raise DptrainError(f"set {key}=FILE.py:NAME, or package.module:NAME, to your own function")
    place, _, name = target.rpartition(":")
    if not place or not name:
        raise DptrainError(f"{key} must be FILE.py:NAME or package.module:NAME, not {target!r}")
    if place.endswith(".py") and not Path(place).is_file():
        raise DptrainError(f"{key}: no such file: {place}")
    try:
        module = import_file(Path(place)) if place.endswith(".py") else _import_module(place)
    except Exception as error:
        raise DptrainError(f"{key}: cannot import {place}: {brief(error)}") from error
    function = getattr(module, name, None)
    if not callable(function):
        raise DptrainError(f"{key}: {place} has no function or class named {name}")
    return function


def _import_module(name: str) -> ModuleType:
    search_also(Path.cwd())
    return importlib.import_module(name)


def imported_files() -> list[Path]:
    """The files that `import_file` has run."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(_PREFIX)]
    return [Path(str(module.__file__)) for module in modules]


def import_file(path: Path) -> ModuleType:
    """Run a user's file as a module."""
    search_also(path.resolve().parent)  # the file may import its neighbours
    spec = importlib.util.spec_from_file_location(_PREFIX + path.stem, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # dataclasses and pickle look a class's module up by its name
    spec.loader.exec_module(module)
    return module


def search_also(folder: Path) -> None:
    """Let modules be imported from `folder`, after every other place."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
