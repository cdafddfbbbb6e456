"""What the noise must be, by the `cryptography` package and torch alone."""

import math

import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from dptrain.privacy.inverse_cdf import GAUSSIAN


def noise_of(words, shape):
    """float64: the noise of unit scale that each int64 word stands for."""
    uniform = ((words >> 10) | 1).double() * 2.0**-53
    if shape is GAUSSIAN:
        return math.sqrt(2) * uniform.erfinv()
    return (-uniform.abs()).log1p().copysign(uniform)


def next_words(stream, count):
    key, position = stream.claim(count)
    cipher = Cipher(algorithms.AES(key), modes.CTR((position // 2).to_bytes(16, "big"))).encryptor()
    words = torch.frombuffer(bytearray(cipher.update(bytes(8 * count + 8))), dtype=torch.int64)
    return words[position % 2 :][:count]


def next_noise(stream, count, shape=GAUSSIAN):
    return noise_of(next_words(stream, count), shape).float()
