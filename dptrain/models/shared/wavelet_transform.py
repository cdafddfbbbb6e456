"""The wavelet scattering transform of Bruna and Mallat (2013): depth 2, two scales, eight angles.

With Morlet wavelets psi(scale, angle) and a Gaussian low-pass phi, each input channel x gives 81 maps:

    order 0     x * phi                                   1
    order 1     |x * psi(j, a)| * phi                     2 scales x 8 angles
    order 2     ||x * psi(0, a)| * psi(1, b)| * phi       8 x 8 angles

each sampled at every fourth pixel. Filter shapes, padding and the order of the maps are those of
Kymatio (Andreux et al. 2020), which the published private results used.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from dptrain.errors import DptrainError

ANGLES = 8
MAPS = 1 + 2 * ANGLES + ANGLES**2
STRIDE = 4
SMALLEST_SIDE = 8
FINE_WIDTH = 0.8  # the finest wavelet's deviation in pixels; the next scale and the low-pass have twice that
# Padded pixels transformed at once on a CPU, so that the 64 second-order maps stay in cache.
CPU_PIXELS = 24_000
ACCELERATOR_PIXELS = 1_000_000


class Scattering(nn.Module):
    """The scattering transform for images of one size. It has no trainable parameters."""

    fine: Tensor
    coarse: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        if min(height, width) < SMALLEST_SIDE:
            raise DptrainError(
                f"Scattering needs images of at least {SMALLEST_SIDE}x{SMALLEST_SIDE} pixels, "
                f"and these are {height}x{width}. Try model=mlp."
            )
        rows = _padded(height)
        columns = _padded(width)
        top = (rows - height) // 2
        left = (columns - width) // 2
        self.padding = (left, columns - width - left, top, rows - height - top)
        self.register_buffer("fine", _wavelets(rows, columns, scale=0), persistent=False)
        # Halving a map averages its spectrum's four quadrants; the 1/4 is folded in here.
        self.register_buffer("coarse", _wavelets(rows, columns, scale=1) / 4, persistent=False)
        self.pool_full = _LowPass(rows, columns, step=1)
        self.pool_half = _LowPass(rows, columns, step=2)

    def forward(self, images: Tensor) -> Tensor:
        """Maps [rows, channels, 81, height // 4, width // 4] for images [rows, channels, height, width]."""
        planes = images.flatten(0, 1).to(self.fine.dtype)
        pixels = CPU_PIXELS if images.device.type == "cpu" else ACCELERATOR_PIXELS
        planes_at_once = max(1, pixels // self.fine[0].numel())
        maps = [self._scatter(part) for part in planes.split(planes_at_once)]
        return torch.cat(maps).unflatten(0, images.shape[:2])

    def _scatter(self, planes: Tensor) -> Tensor:
        padded = functional.pad(planes[:, None], self.padding, mode="reflect")  # [planes, 1, rows, columns]
        spectrum = torch.fft.fft2(padded)
        fine = _modulus(torch.fft.ifft2(spectrum * self.fine))
        # The image and its eight fine maps meet the same coarse wavelets: [planes, 9 x 8, rows/2, columns/2].
        coarse = self._coarse_maps(torch.cat([spectrum, torch.fft.fft2(fine)], dim=1))
        return torch.cat([self.pool_full(padded), self.pool_full(fine), self.pool_half(coarse)], dim=1)

    def _coarse_maps(self, spectra: Tensor) -> Tensor:
        """|x * psi(1, b)| at every second pixel, without forming the full-size product."""
        signals = _quadrants(spectra[:, :, None])
        filters = _quadrants(self.coarse)
        halved = signals[0] * filters[0]
        for signal, wavelets in zip(signals[1:], filters[1:], strict=True):
            halved.addcmul_(signal, wavelets)
        return _modulus(torch.fft.ifft2(halved)).flatten(1, 2)


class _LowPass(nn.Module):
    """Blur, subsample and drop the padding. A Gaussian is separable, so this is two small matrix products."""

    down: Tensor
    across: Tensor

    def __init__(self, rows: int, columns: int, step: int) -> None:
        super().__init__()
        self.register_buffer("down", _pooling_matrix(rows, step), persistent=False)
        self.register_buffer("across", _pooling_matrix(columns, step).T.contiguous(), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return self.down @ (maps @ self.across)


def _padded(side: int) -> int:
    return (side // STRIDE + 2) * STRIDE


def _offsets(side: int) -> Tensor:
    """Five periods of pixel offsets, [5, side]: a filter summed over the first axis is periodic."""
    return torch.arange(-2 * side, 3 * side, dtype=torch.float64).view(5, side)


def _wavelets(rows: int, columns: int, scale: int) -> Tensor:
    """The Morlet wavelets' spectra, [8, rows, columns]. They are real, as psi(-u) is psi(u)'s conjugate."""
    deviation = FINE_WIDTH * 2**scale
    frequency = 0.75 * math.pi / 2**scale
    slant = 4 / ANGLES
    y = _offsets(rows)[:, None, :, None]
    x = _offsets(columns)[None, :, None, :]
    wavelets = []
    for index in range(ANGLES):
        angle = (ANGLES // 2 - 1 - index) * math.pi / ANGLES
        along = y * math.cos(angle) + x * math.sin(angle)
        across = x * math.cos(angle) - y * math.sin(angle)
        envelope = torch.exp(-(along**2 + (slant * across) ** 2) / (2 * deviation**2))
        wave = torch.polar(envelope, frequency * along).sum((0, 1))
        blob = envelope.sum((0, 1))
        zero_mean = wave - blob * wave.sum() / blob.sum()
        wavelets.append(zero_mean * slant / (2 * math.pi * deviation**2))
    return torch.fft.fft2(torch.stack(wavelets)).real.float()


def _pooling_matrix(side: int, step: int) -> Tensor:
    """The low-pass along one axis, for a map held at every `step`th pixel: [side / 4 - 2, side / step]."""
    deviation = 2 * FINE_WIDTH
    gaussian = torch.exp(-(_offsets(side) ** 2) / (2 * deviation**2)).sum(0)
    spectrum = torch.fft.rfft(gaussian / (math.sqrt(2 * math.pi) * deviation)).real
    length = side // step
    stride = STRIDE // step
    kernel = torch.fft.irfft(spectrum[: length // 2 + 1], n=length)
    return torch.stack([kernel.roll(centre) for centre in range(stride, length - stride, stride)]).float()


def _quadrants(spectra: Tensor) -> list[Tensor]:
    return [part.contiguous() for half in spectra.chunk(2, dim=-2) for part in half.chunk(2, dim=-1)]


def _modulus(values: Tensor) -> Tensor:
    # Tensor.abs guards against overflow, which pixels never reach, and is slower for it.
    return (values.real * values.real).addcmul_(values.imag, values.imag).sqrt_()
