"""Derive the ratios of polynomials that end dptrain/privacy/inverse_cdf.py, and print their source.

    python scripts/noise_coefficients.py

Each interpolates noise / u, for the uniform u, in 80-digit arithmetic. mpmath comes with torch.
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
    """The Gaussian noise over u, where x = sqrt(-log r)."""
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


def horner(name, variable, coefficients):
    """The statements that give `name` the value of a polynomial."""
    first, second, *rest = coefficients
    terms = [(repr(first).replace("e+", "e"), second), *((name, c) for c in rest)]
    return "".join(
        f"    {name} = {factor} * {variable} {'-' if c < 0 else '+'} {repr(abs(c)).replace('e+', 'e')}\n"
        for factor, c in terms
    )


def definition(function, variable, low, high, degree):
    """The source of one ratio, with its error in the docstring."""
    p, q = interpolant(function, low, high, degree)
    checked = [low, *nodes(low, high, 100)]
    error = max(abs(mp.polyval(p, x) / mp.polyval(q, x) / function(x) - 1) for x in checked)
    return (
        f"def _{function.__name__}_ratio({variable}: Values) -> Values:\n"
        f'    """{function.__doc__} The largest relative error found is {float(error):.1e}."""\n'
        f"{horner('p', variable, p)}{horner('q', variable, q)}    return p / q\n"
    )


def source():
    """The source of the three ratios."""
    with mp.workdps(DIGITS):
        edge, one = mp.mpf(2) ** -TAIL_BITS, mp.mpf(1)
        tail = mp.sqrt(-mp.log(edge)), mp.sqrt(52 * mp.log(2))  # r is never below about 2^-52
        return "\n\n".join(
            [
                definition(gaussian, "r", edge, one, CENTRE_DEGREE),
                definition(gaussian_tail, "x", *tail, TAIL_DEGREE),
                definition(laplace, "r", edge, one, CENTRE_DEGREE),
            ]
        )


if __name__ == "__main__":
    print(source(), end="")
