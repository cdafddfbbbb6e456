"""From a cipher's word to noise of unit scale, by the inverse distribution function in float64.

It is plain arithmetic without branches, which Numba compiles for the CPU (host_noise.py) and Triton for CUDA
(noise_kernel.py). A word becomes a uniform u in (-1, 1). The noise is u times a function of r, which goes to
0 as u goes to 1 or -1. That function has one formula in the centre, and a costlier one in the tails, where
r < 2^-8.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from numpy import fabs, float64, log, sqrt

Values = Any  # a number for Numba, a block for Triton, or an array for NumPy


def signed_uniform(word: Values) -> Values:
    """A uniform float64 in (-1, 1), from a random int64.

    It is an odd multiple of 2^-53, so it is exact, symmetric, and never 0, 1 or -1.
    """
    return float64((word >> 10) | 1) * 2.0**-53


def in_gaussian_tail(u: Values) -> Values:
    """Whether u needs `gaussian_tail`, as 1 value in 512 does."""
    return _one_minus_square(u) < 2.0**-8


def gaussian_centre(u: Values) -> Values:
    """sqrt(2) erfinv(u), outside the tails."""
    return u * _gaussian_ratio(_one_minus_square(u))


def gaussian_tail(u: Values) -> Values:
    """sqrt(2) erfinv(u), in the tails."""
    return u * _gaussian_tail_ratio(sqrt(-log(_one_minus_square(u))))


def in_laplace_tail(u: Values) -> Values:
    """Whether u needs `laplace_tail`, as 1 value in 256 does."""
    return 1 - fabs(u) < 2.0**-8


def laplace_centre(u: Values) -> Values:
    """-log(1 - |u|) with the sign of u, outside the tails."""
    return u * _laplace_ratio(1 - fabs(u))


def laplace_tail(u: Values) -> Values:
    """-log(1 - |u|) with the sign of u, in the tails."""
    return -log(1 - fabs(u)) * (u / fabs(u))


def _one_minus_square(u: Values) -> Values:
    return (1 - u) * (1 + u)  # The smaller factor is exact, so the tails keep their relative precision.


class InverseCdf(NamedTuple):
    """The three parts of a distribution's inverse, each a function of u."""

    name: str
    in_tail: Callable[[Values], Values]
    centre: Callable[[Values], Values]
    tail: Callable[[Values], Values]


GAUSSIAN = InverseCdf("gaussian", in_gaussian_tail, gaussian_centre, gaussian_tail)
LAPLACE = InverseCdf("laplace", in_laplace_tail, laplace_centre, laplace_tail)


def functions() -> list[FunctionType]:
    """All the arithmetic of this file, for the compilers."""
    found = [value for value in globals().values() if isinstance(value, FunctionType)]
    return [function for function in found if function.__module__ == __name__ and function is not functions]


# The rest is printed by scripts/noise_coefficients.py: ratios of polynomials, by Horner's rule.


def _gaussian_ratio(r: Values) -> Values:
    """The Gaussian noise over u, where r = 1 - u^2. The largest relative error found is 3.1e-13."""
    p = 110147477302379.08 * r + 4020947261966243.5
    p = p * r + 1.9411507120595292e16
    p = p * r + 2.754736122314222e16
    p = p * r + 1.4861607905244926e16
    p = p * r + 3425540568949698.5
    p = p * r + 356598394046195.25
    p = p * r + 17092665695916.723
    p = p * r + 373613198331.0184
    p = p * r + 3570072136.6929207
    p = p * r + 13597219.612130458
    p = p * r + 16977.762324560365
    p = p * r + 4.191932171722173
    q = 399142738530551.06 * r + 5836615822121637.0
    q = q * r + 1.8534614136184704e16
    q = q * r + 2.007699111606768e16
    q = q * r + 8885864155756212.0
    q = q * r + 1752707634724203.2
    q = q * r + 160431171013716.47
    q = q * r + 6885155780417.887
    q = q * r + 136348800559.35312
    q = q * r + 1188105513.5287986
    q = q * r + 4128923.7158098887
    q = q * r + 4660.780619134085
    q = q * r + 1.0
    return p / q


def _gaussian_tail_ratio(x: Values) -> Values:
    """The Gaussian noise over u, where x = sqrt(-log r). The largest relative error found is 2.9e-14."""
    p = 0.0009000872731956192 * x - 0.01357670173713993
    p = p * x + 0.09628959546319277
    p = p * x - 0.40301524000532585
    p = p * x + 1.0808077475830737
    p = p * x - 1.8581413913924787
    p = p * x + 1.9318933959600118
    p = p * x - 0.8210064061315037
    p = p * x - 0.4454764127022117
    p = p * x + 0.8489493794582444
    q = 3.061221256500495e-08 * x + 0.000634343548341477
    q = q * x - 0.00952477036618002
    q = q * x + 0.06762293625068269
    q = q * x - 0.2864308689605198
    q = q * x + 0.7973687846717489
    q = q * x - 1.5097295068905767
    q = q * x + 2.0000028963421363
    q = q * x - 1.7972114550223286
    q = q * x + 1.0
    return p / q


def _laplace_ratio(r: Values) -> Values:
    """The Laplace noise over u, where r = 1 - |u|. The largest relative error found is 4.0e-13."""
    p = 56512963710887.14 * r + 5165626361591555.0
    p = p * r + 2.965853732322379e16
    p = p * r + 4.5938948040516664e16
    p = p * r + 2.62526134867168e16
    p = p * r + 6319593873900727.0
    p = p * r + 681795115247942.2
    p = p * r + 33720971608945.094
    p = p * r + 758798487623.9595
    p = p * r + 7459572527.526282
    p = p * r + 29266379.04268381
    p = p * r + 37819.943541953944
    p = p * r + 9.815446255444233
    q = 1536830290172134.5 * r + 1.5901377660875858e16
    q = q * r + 4.079803789638826e16
    q = q * r + 3.7974331123274776e16
    q = q * r + 1.4968398205756058e16
    q = q * r + 2691536249576900.5
    q = q * r + 228249907912300.1
    q = q * r + 9179938065099.176
    q = q * r + 171726593892.0184
    q = q * r + 1420517350.8333676
    q = q * r + 4694029.718254398
    q = q * r + 5019.81958008122
    q = q * r + 1.0
    return p / q
