"""Noise made on the CPU: words of AES, and inverse_cdf.py compiled by Numba.

A value gets the word at its own place in the stream, so the noise does not depend on the number of threads.
"""

import hashlib
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch

from dptrain.privacy import inverse_cdf
from dptrain.privacy.inverse_cdf import InverseCdf, signed_uniform
from dptrain.privacy.randomness import BLOCK, AesWords, Keystream

_GROUP = 64  # values that are searched together for one in a tail
_PART = 8 * BLOCK  # values that a thread takes at a time
# torch's idle threads hold the other cores for some milliseconds, so fewer values gain nothing from a thread.
_LEAST_FOR_A_THREAD = 1 << 20
# A multiplication and an addition may be rounded as one, and nothing else of the arithmetic may change.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}


def draw(count: int, shape: InverseCdf, stream: Keystream) -> np.ndarray:
    """float64 [count]: independent noise of unit scale."""
    noise = np.zeros(count)
    add(noise, 1.0, shape, stream)
    return noise


def add(total: np.ndarray, scale: float, shape: InverseCdf, stream: Keystream) -> None:
    """Add `scale` times the noise of the stream's next words to `total`, a contiguous vector of floats."""
    if len(total) <= BLOCK:
        add_words(total, scale, shape, stream.array(len(total)))
        return
    key, position = stream.claim(len(total))
    _compiled(shape, total.dtype)  # before any thread asks for it
    threads = min(torch.get_num_threads(), len(total) // _LEAST_FOR_A_THREAD)

    def add_part(first: int) -> None:
        aes = AesWords(key)
        for start in range(first, min(first + _PART, len(total)), BLOCK):
            block = total[start : start + BLOCK]
            add_words(block, scale, shape, aes.at(position + start, len(block)))

    parts = range(0, len(total), _PART)
    if threads <= 1:
        for first in parts:
            add_part(first)
        return
    # Numba's own threads would end a process that forks, or compete with torch's. These last for one call.
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(add_part, parts))


def add_words(total: np.ndarray, scale: float, shape: InverseCdf, words: np.ndarray) -> None:
    """Add `scale` times the noise of words[i] to total[i]. The noise is first rounded to the total's type."""
    if len(words) != len(total):
        raise ValueError(f"{len(total)} values cannot get the noise of {len(words)} words")
    _compiled(shape, total.dtype)(total, scale, words)


@cache
def _compiled(shape: InverseCdf, dtype: np.dtype) -> Callable[[np.ndarray, float, np.ndarray], None]:
    """The loop of `add_words` in machine code, from Numba's cache on disk if there can be one."""
    import numba

    _, in_tail, centre, tail = shape
    rounded = dtype.type

    def loop(total: np.ndarray, scale: float, words: np.ndarray) -> None:
        for start in range(0, len(total), _GROUP):
            group = total[start : start + _GROUP]
            words_of_group = words[start : start + _GROUP]
            tails = 0
            for i in range(len(group)):  # This becomes vector instructions, so it leaves the tails for later.
                u = signed_uniform(words_of_group[i])
                noised = group[i] + scale * rounded(centre(u))
                group[i] = group[i] if in_tail(u) else noised
                tails += in_tail(u)
            i = 0
            while tails:
                u = signed_uniform(words_of_group[i])
                if in_tail(u):
                    group[i] += scale * rounded(tail(u))
                    tails -= 1
                i += 1

    # Numba files its cache under this name, and by itself would notice a change only to the present file.
    loop.__qualname__ = f"add_{shape.name}_{dtype.name}_{_registered_source()}"
    signature = f"void({dtype.name}[::1], {dtype.name}, int64[::1])"
    try:
        return numba.njit(signature, nogil=True, cache=True, **_OPTIONS)(loop)
    except Exception:  # No folder can be written to, the disk is full, or the cache is damaged.
        return numba.njit(signature, nogil=True, **_OPTIONS)(loop)


@cache
def _registered_source() -> str:
    """Let compiled code call the functions of inverse_cdf.py. Returns a digest of their source."""
    from numba.extending import register_jitable

    for function in inverse_cdf.functions():
        register_jitable(forceinline=True, **_OPTIONS)(function)
    return hashlib.sha256(inspect.getsource(inverse_cdf).encode()).hexdigest()[:16]
