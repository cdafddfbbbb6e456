"""Loops that Numba compiles when they are first called, so that importing them costs nothing."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any


def compiled(signature: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a function that calls none of ours. It lets go of the interpreter while it runs."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any) -> Any:
            return _in_machine_code(function, signature)(*arguments)

        return call

    return decorate


def read_only(item: str) -> str:
    """For a signature: a contiguous vector of that type, which the function does not write to."""
    return f"Array({item}, 1, 'C', readonly=True)"


@cache
def _in_machine_code(function: Callable[..., Any], signature: str) -> Callable[..., Any]:
    import numba

    try:
        return numba.njit(signature, nogil=True, cache=True)(function)
    except Exception:  # No folder can be written to, the disk is full, or the cache is damaged.
        return numba.njit(signature, nogil=True)(function)
