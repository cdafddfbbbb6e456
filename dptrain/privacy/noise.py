"""Kinds of noise, and the sources that add it to a flat vector. The plan decides its scale."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from dptrain.findings.about_settings import NoiseKernelUnused
from dptrain.privacy import device_noise, host_noise
from dptrain.privacy.inverse_cdf import GAUSSIAN, LAPLACE, InverseCdf
from dptrain.privacy.randomness import Keystream
from dptrain.privacy.transfer import send

_SENT_AT_ONCE = 1 << 24  # coordinates; it bounds the memory that the host's noise takes on a device


class Noise(Protocol):
    """A source of noise."""

    def add_to(self, total: Tensor, scale: Tensor) -> None:
        """Add one step's noise, `scale` times its unit size, to every coordinate of the flat `total`."""


class NoiseKind(Protocol):
    """A kind of noise. Its fields are keys of its file in conf/noise/."""

    name: ClassVar[str]
    accounted_as: ClassVar[str]  # the distribution that the accountant is told of
    order: ClassVar[int]  # 2 if the sensitivity must be bounded in the L2 norm, and 1 if in L1

    def source(self, stream: Keystream, device: torch.device) -> Noise:
        """A source that draws this noise from `stream`."""

    @property
    def variance(self) -> float:
        """The variance of one coordinate's noise in one step, at a scale of 1."""


@dataclass(frozen=True)
class Gaussian(NoiseKind):
    """Independent Gaussian noise."""

    name = "gaussian"
    accounted_as = "gaussian"
    order = 2

    def source(self, stream: Keystream, device: torch.device) -> Noise:
        """A source of independent normal noise, whose scale is its standard deviation."""
        return independent(stream, GAUSSIAN, device)

    @property
    def variance(self) -> float:
        """The variance of the standard normal distribution, 1."""
        return 1.0


@dataclass(frozen=True)
class Laplace(NoiseKind):
    """Independent Laplace noise, for a sensitivity in L1."""

    name = "laplace"
    accounted_as = "laplace"
    order = 1

    def source(self, stream: Keystream, device: torch.device) -> Noise:
        """A source of independent Laplace noise, whose scale is b in the density exp(-|x| / b) / 2b."""
        return independent(stream, LAPLACE, device)

    @property
    def variance(self) -> float:
        """The variance of the Laplace distribution of scale 1, which is 2."""
        return 2.0


@dataclass(frozen=True)
class Correlated(NoiseKind):
    """Gaussian noise that later steps partly cancel. It is sound only with the cyclic sampler."""

    name = "correlated"
    accounted_as = "gaussian"
    order = 2
    bands: int = 1

    def source(self, stream: Keystream, device: torch.device) -> Noise:
        """A source of Gaussian noise that depends on the noise of the last `bands` - 1 steps."""
        return Banded(independent(stream, GAUSSIAN, device), self.bands)

    @property
    def variance(self) -> float:
        """The variance that one coordinate's noise tends to over the steps, at a scale of 1."""
        return banded_variance(self.bands)


KINDS: dict[str, type[NoiseKind]] = {kind.name: kind for kind in (Gaussian, Laplace, Correlated)}


class NoNoise:
    """For runs that are not private, and for every rank but the one that adds the noise."""

    def add_to(self, total: Tensor, scale: Tensor) -> None:
        """Add nothing."""


class Independent:
    """Fresh noise on every coordinate, worked out in float64. A CUDA device makes its own if it can."""

    def __init__(self, stream: Keystream, shape: InverseCdf) -> None:
        self._stream = stream
        self._shape = shape

    def add_to(self, total: Tensor, scale: Tensor) -> None:
        """Add `scale` times fresh noise to the flat `total`. The host never waits for a device's queue."""
        if not (
            _is_plain(total) and _is_plain(scale) and scale.numel() == 1 and scale.device == total.device
        ):
            self._add_by_torch(total, scale)
        elif device_noise.in_use(total.device):
            device_noise.add(total, scale, self._shape, self._stream)
        elif total.is_cpu:
            host_noise.add(total.numpy(), scale.item(), self._shape, self._stream)
        else:
            self._add_by_torch(total, scale)

    def _add_by_torch(self, total: Tensor, scale: Tensor) -> None:
        """For a tensor that no kernel can write to: the CPU makes noise of unit scale, and sends it over."""
        for part in total.split(_SENT_AT_ONCE):
            noise = np.zeros(len(part), np.float32)
            host_noise.add(noise, 1.0, self._shape, self._stream)
            part.addcmul_(send(torch.from_numpy(noise), total.device), scale)


def _is_plain(tensor: Tensor) -> bool:
    """Whether compiled code can take the tensor as a bare array of float32."""
    return type(tensor) is Tensor and tensor.dtype == torch.float32 and tensor.is_contiguous()


class Banded:
    """Noise that partly cancels over time: w_t = e_t - sum over j >= 1 of c_j w_(t-j).

    That is C^-1 e for the banded Toeplitz matrix C of the c_j, so the releases x + w are a function of
    Cx + e. One participation moves Cx by |c| times the sensitivity, hence e is scaled by |c|
    (Kalinin and Lampert 2024). The past noise is secret and lives in memory only.
    """

    def __init__(self, fresh: Noise, bands: int) -> None:
        self._fresh = fresh
        self._coefficients = banded_coefficients(bands)
        self._norm = sum(c**2 for c in self._coefficients) ** 0.5
        self._past: list[Tensor] = []  # the latest first

    def add_to(self, total: Tensor, scale: Tensor) -> None:
        """Add this step's correlated noise w_t to the flat `total`, and keep it for the following steps."""
        noise = torch.zeros_like(total)
        self._fresh.add_to(noise, scale * self._norm)
        for coefficient, past in zip(self._coefficients[1:], self._past, strict=False):
            noise.sub_(past, alpha=coefficient)
        self._past = [noise, *self._past][: len(self._coefficients) - 1]
        total += noise


def independent(stream: Keystream, shape: InverseCdf, device: torch.device) -> Noise:
    """A source of fresh noise with the distribution `shape`, made in the way that suits the device."""
    device_noise.in_use(device)  # The kernel's check waits for the device, so it must not be left to a step.
    return Independent(stream, shape)


def device_notes(device: torch.device) -> list[NoiseKernelUnused]:
    """A finding if `device` is a CUDA device on which the kernel fails its check, and otherwise none."""
    if device.type != device_noise.DEVICE_TYPE:
        return []
    finding = device_noise.why_unavailable(device)
    return [] if finding is None else [finding]


@cache
def banded_variance(bands: int) -> float:
    """The stationary variance of Banded's noise, for standard normal fresh noise and a scale of 1."""
    coefficients = np.array(banded_coefficients(bands))
    # The noise is white noise of variance |c|^2 through the filter 1 / C, whose gain is the mean of |C|^-2
    # over the frequencies (Parseval's identity).
    spectrum = np.abs(np.fft.fft(coefficients, 64 * bands))
    return float(np.sum(coefficients**2) * np.mean(spectrum**-2.0))


def banded_coefficients(bands: int) -> list[float]:
    """The first `bands` Taylor coefficients of (1 - x)^(-1/2), the square root of the prefix-sum operator."""
    ratios = [(2 * j - 1) / (2 * j) for j in range(1, bands)]  # c_j / c_(j-1)
    return np.cumprod([1.0, *ratios]).tolist()
