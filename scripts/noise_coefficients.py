"""Derive the coefficients of the fused noise, and print dptrain/privacy/_fused_coefficients.h.

    python scripts/noise_coefficients.py > dptrain/privacy/_fused_coefficients.h

Each table is a ratio of two polynomials that interpolates noise / u, for the uniform u, in 80-digit
arithmetic. mpmath comes with torch.
"""

import mpmath as mp

DIGITS = 80
TAIL_BITS = 8  # the tail is where r < 2^-TAIL_BITS
CENTRE_DEGREE, TAIL_DEGREE = 12, 9


def gaussian(r):
    """The Gaussian noise over u, where r = 1 - u^2."""
    u = mp.sqrt(1 - r)
    return mp.sqrt(2) * mp.erfinv(u) / u


def gaussian_tail(x):
    """The same, where x = sqrt(-log r)."""
    return gaussian(mp.exp(-(x**2)))


def laplace(r):
    """The Laplace noise over u, where r = 1 - |u|."""
    return -mp.log(r) / (1 - r)


def nodes(low, high, count):
    """Zolotarev's points in (low, high), which suit a function whose singularities lie at 0 and below."""
    m = 1 - low / high
    return [high * mp.ellipfun("dn", (j + 0.5) * mp.ellipk(m) / count, m=m) ** 2 for j in range(count)]


def interpolant(function, low, high, degree):
    """The coefficients of p and q, the highest power first, such that p / q is `function` at the nodes."""
    points = [(x, function(x)) for x in nodes(low, high, 2 * degree + 1)]
    powers = range(degree, -1, -1)
    rows = [[x**k for k in powers] + [-y * x**k for k in powers[:-1]] for x, y in points]
    solution = [float(c) for c in mp.lu_solve(rows, [y for _, y in points])]
    return solution[: degree + 1], [*solution[degree + 1 :], 1.0]


def table(name, size, function, low, high, degree):
    """The C definition of one table, under a comment with its error."""
    p, q = interpolant(function, low, high, degree)
    checked = [low, *nodes(low, high, 100)]
    error = max(abs(mp.polyval(p, x) / mp.polyval(q, x) / function(x) - 1) for x in checked)
    rows = "".join(f"    {{{a!r}, {b!r}}},\n" for a, b in zip(p, q, strict=True))
    return (
        f"/* {function.__doc__} The largest relative error found is {float(error):.1e}. */\n"
        f"static const double {name}[{size} + 1][2] = {{\n{rows}}};\n"
    )


def header():
    """The text of the header."""
    with mp.workdps(DIGITS):
        edge, one = mp.mpf(2) ** -TAIL_BITS, mp.mpf(1)
        tail = mp.sqrt(-mp.log(edge)), mp.sqrt(52 * mp.log(2))  # r is never below about 2^-52
        return "\n".join(
            [
                "/* Written by scripts/noise_coefficients.py. Each row holds a coefficient of the numerator\n"
                "   and one of the denominator, the highest power first. */\n",
                f"#define TAIL 0x1p-{TAIL_BITS} /* the tail is where r is less than this */\n"
                f"#define CENTRE_DEGREE {CENTRE_DEGREE}\n#define TAIL_DEGREE {TAIL_DEGREE}\n",
                table("GAUSSIAN", "CENTRE_DEGREE", gaussian, edge, one, CENTRE_DEGREE),
                table("GAUSSIAN_TAIL", "TAIL_DEGREE", gaussian_tail, *tail, TAIL_DEGREE),
                table("LAPLACE", "CENTRE_DEGREE", laplace, edge, one, CENTRE_DEGREE),
            ]
        )


if __name__ == "__main__":
    print(header(), end="")
