"""The Triton kernel: ChaCha20, the inverse CDF in float64, and the addition, in one pass.

Its words are those of chacha_words in randomness.py, and its noise is inverse_cdf.py, compiled. It keeps no
state: the caller says which blocks of the stream to use. Only device_noise.py imports it.
"""

from types import FunctionType
from typing import Any

import triton
import triton.language as tl

from dptrain.privacy import inverse_cdf


@triton.jit
def _float64(x: tl.tensor) -> tl.tensor:
    return x.to(tl.float64)


@triton.jit
def _fabs(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def _log(x: tl.tensor) -> tl.tensor:
    return tl.log(x)


@triton.jit
def _sqrt(x: tl.tensor) -> tl.tensor:
    return tl.sqrt(x)


def _compiled_inverse_cdf() -> dict[str, Any]:
    """The functions of inverse_cdf.py by name. These copies call each other, and Triton's mathematics."""
    names = {"__name__": __name__, "tl": tl, "Values": tl.tensor}
    names |= {"fabs": _fabs, "float64": _float64, "log": _log, "sqrt": _sqrt}
    for function in inverse_cdf.functions():
        names[function.__name__] = triton.jit(FunctionType(function.__code__, names))
    return names


_COMPILED = _compiled_inverse_cdf()
signed_uniform = _COMPILED["signed_uniform"]
in_gaussian_tail = _COMPILED["in_gaussian_tail"]
gaussian_centre = _COMPILED["gaussian_centre"]
gaussian_tail = _COMPILED["gaussian_tail"]
in_laplace_tail = _COMPILED["in_laplace_tail"]
laplace_centre = _COMPILED["laplace_centre"]
laplace_tail = _COMPILED["laplace_tail"]


# Triton would otherwise compile a variant for each size, alignment and divisibility of the arguments. That
# would leave bits of the key in its cache on disk, and run code that the check at start-up has not seen.
@triton.jit(do_not_specialize=["out", "scale", "count", "first_block", "key0", "key1", "key2", "key3"])
def draw(
    out: tl.tensor,
    scale: tl.tensor,
    count: tl.int64,
    first_block: tl.int64,
    key0: tl.int64,
    key1: tl.int64,
    key2: tl.int64,
    key3: tl.int64,
    kind: tl.constexpr,
    blocks: tl.constexpr,
) -> None:
    """out[i] gets word i from `first_block` on, or has that word's noise, times `scale`, added to it.

    `kind` is "words", "gaussian" or "laplace". Each program makes `blocks` blocks of eight words.
    """
    start = tl.program_id(0).to(tl.int64) * blocks
    words = _chacha20(first_block + start + tl.arange(0, blocks), key0, key1, key2, key3)
    index = 8 * start + tl.arange(0, 8 * blocks)
    inside = index < count
    if kind == "words":
        tl.store(out + index, words, inside)
    else:
        noise = noise_of(words, kind).to(tl.float32)
        tl.store(out + index, tl.fma(noise, tl.load(scale), tl.load(out + index, inside)), inside)


@triton.jit
def noise_of(words: tl.tensor, kind: tl.constexpr) -> tl.tensor:
    """float64 noise of unit scale, one value for each int64 word.

    Each value takes its own branch, so only the few warps that hold a value of a tail work one out.
    """
    if kind == "laplace":
        noise = tl.map_elementwise(_laplace, signed_uniform(words))
    else:
        noise = tl.map_elementwise(_gaussian, signed_uniform(words))
    return noise


@triton.jit
def _gaussian(u: tl.tensor) -> tl.tensor:
    if in_gaussian_tail(u):
        noise = gaussian_tail(u)
    else:
        noise = gaussian_centre(u)
    return noise


@triton.jit
def _laplace(u: tl.tensor) -> tl.tensor:
    if in_laplace_tail(u):
        noise = laplace_tail(u)
    else:
        noise = laplace_centre(u)
    return noise


@triton.jit
def _chacha20(
    counters: tl.tensor, key0: tl.tensor, key1: tl.tensor, key2: tl.tensor, key3: tl.tensor
) -> tl.tensor:
    """int64 [8 n]: the stream's blocks at n counters of 64 bits, with a nonce of 0 (Bernstein 2008)."""
    zero = tl.full(counters.shape, 0, tl.int64)
    s0, s1 = _halves(zero + 0x3320646E61707865)  # "expand 3"
    s2, s3 = _halves(zero + 0x6B20657479622D32)  # "2-byte k"
    s4, s5 = _halves(zero + key0)
    s6, s7 = _halves(zero + key1)
    s8, s9 = _halves(zero + key2)
    s10, s11 = _halves(zero + key3)
    s12, s13 = _halves(counters)
    s14, s15 = _halves(zero)
    x0, x1, x2, x3, x4, x5, x6, x7 = s0, s1, s2, s3, s4, s5, s6, s7
    x8, x9, x10, x11, x12, x13, x14, x15 = s8, s9, s10, s11, s12, s13, s14, s15
    for _ in range(10):  # a round on the columns, then one on the diagonals
        x0, x4, x8, x12 = _quarter_round(x0, x4, x8, x12)
        x1, x5, x9, x13 = _quarter_round(x1, x5, x9, x13)
        x2, x6, x10, x14 = _quarter_round(x2, x6, x10, x14)
        x3, x7, x11, x15 = _quarter_round(x3, x7, x11, x15)
        x0, x5, x10, x15 = _quarter_round(x0, x5, x10, x15)
        x1, x6, x11, x12 = _quarter_round(x1, x6, x11, x12)
        x2, x7, x8, x13 = _quarter_round(x2, x7, x8, x13)
        x3, x4, x9, x14 = _quarter_round(x3, x4, x9, x14)
    w0, w1 = _word(x0 + s0, x1 + s1), _word(x2 + s2, x3 + s3)
    w2, w3 = _word(x4 + s4, x5 + s5), _word(x6 + s6, x7 + s7)
    w4, w5 = _word(x8 + s8, x9 + s9), _word(x10 + s10, x11 + s11)
    w6, w7 = _word(x12 + s12, x13 + s13), _word(x14 + s14, x15 + s15)
    # Each join adds a last axis of two, so this lays a block's words side by side, from w0 to w7.
    even, odd = tl.join(tl.join(w0, w4), tl.join(w2, w6)), tl.join(tl.join(w1, w5), tl.join(w3, w7))
    return tl.reshape(tl.join(even, odd), [8 * counters.shape[0]])


@triton.jit
def _quarter_round(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tuple[tl.tensor, ...]:
    a += b
    d = _rotated(d ^ a, 16)
    c += d
    b = _rotated(b ^ c, 12)
    a += b
    d = _rotated(d ^ a, 8)
    c += d
    b = _rotated(b ^ c, 7)
    return a, b, c, d


@triton.jit
def _rotated(x: tl.tensor, bits: tl.constexpr) -> tl.tensor:
    return (x << bits) | (x >> (32 - bits))


@triton.jit
def _halves(word: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return word.to(tl.uint32), (word >> 32).to(tl.uint32)


@triton.jit
def _word(low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return low.to(tl.int64) | (high.to(tl.int64) << 32)
