"""The Triton kernel: ChaCha20, the inverse CDF in float64, and the addition, in one pass.

It computes what chacha_words, signed_uniform, gaussian and laplace in randomness.py compute. It keeps no
state: the caller says which blocks of the stream to use. Only device_noise.py imports it.
"""

import triton
import triton.language as tl

# The tables of _fused_coefficients.h, for the Gaussian noise over u. Each row holds a coefficient of the
# numerator and one of the denominator, the highest power first.
TAIL_START = tl.constexpr(2.0**-8)  # the tail is where r = 1 - u^2 is less than this
CENTRE = tl.constexpr(  # in r
    (
        (110147477302379.08, 399142738530551.06),
        (4020947261966243.5, 5836615822121637.0),
        (1.9411507120595292e16, 1.8534614136184704e16),
        (2.754736122314222e16, 2.007699111606768e16),
        (1.4861607905244926e16, 8885864155756212.0),
        (3425540568949698.5, 1752707634724203.2),
        (356598394046195.25, 160431171013716.47),
        (17092665695916.723, 6885155780417.887),
        (373613198331.0184, 136348800559.35312),
        (3570072136.6929207, 1188105513.5287986),
        (13597219.612130458, 4128923.7158098887),
        (16977.762324560365, 4660.780619134085),
        (4.191932171722173, 1.0),
    )
)
TAIL = tl.constexpr(  # in sqrt(-log r)
    (
        (0.0009000872731956192, 3.061221256500495e-08),
        (-0.01357670173713993, 0.000634343548341477),
        (0.09628959546319277, -0.00952477036618002),
        (-0.40301524000532585, 0.06762293625068269),
        (1.0808077475830737, -0.2864308689605198),
        (-1.8581413913924787, 0.7973687846717489),
        (1.9318933959600118, -1.5097295068905767),
        (-0.8210064061315037, 2.0000028963421363),
        (-0.4454764127022117, -1.7972114550223286),
        (0.8489493794582444, 1.0),
    )
)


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
        noise = inverse_cdf(words, kind).to(tl.float32)
        tl.store(out + index, tl.fma(noise, tl.load(scale), tl.load(out + index, inside)), inside)


@triton.jit
def inverse_cdf(words: tl.tensor, kind: tl.constexpr) -> tl.tensor:
    """float64 noise of unit scale, one value for each int64 word."""
    u = ((words >> 10) | 1).to(tl.float64) * 2.0**-53
    from_end = 1 - tl.abs(u)  # exact, so the tails keep their relative precision
    if kind == "laplace":
        noise = tl.where(u < 0, 1, -1) * tl.log(from_end)
    else:
        r = from_end * (1 + tl.abs(u))
        noise = u * tl.where(r < TAIL_START, _ratio(tl.sqrt(-tl.log(r)), TAIL, 10), _ratio(r, CENTRE, 13))
    return noise


@triton.jit
def _ratio(x: tl.tensor, table: tl.constexpr, rows: tl.constexpr) -> tl.tensor:
    """The table's ratio of polynomials at x, by Horner's rule. A bare literal might be made float32."""
    p, q = tl.full(x.shape, table[0][0], tl.float64), tl.full(x.shape, table[0][1], tl.float64)
    for k in tl.static_range(1, rows):
        p = tl.fma(p, x, tl.full(x.shape, table[k][0], tl.float64))
        q = tl.fma(q, x, tl.full(x.shape, table[k][1], tl.float64))
    return p / q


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
