"""Secret randomness: AES-256 in counter mode, or ChaCha20 for a CUDA device, keyed by the operating system.

torch's own generators will not do. The CPU one keeps 32 bits of its seed, which can be searched,
and its float32 normals stop at 5.77 deviations.
"""

import hashlib
import os
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NoReturn

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.random.mtrand import get_bit_generator, set_bit_generator
from torch import Tensor

from dptrain.privacy.inverse_cdf import signed_uniform
from dptrain.privacy.whole_numbers import ceil_div

BLOCK = 1 << 15  # words made at once: they are still in the CPU's cache when they become noise
_ZEROS = memoryview(bytes(8 * BLOCK))
_TWISTER_WORDS = 624
_TWISTER = slice(3, 3 + _TWISTER_WORDS)  # their place in the state of torch's generator, after its header


def new_key(insecure_seed: int | None = None, context: str = "") -> bytes:
    """A fresh secret key; or, for repeatable runs that are not private, one made from the seed."""
    if insecure_seed is None:
        return os.urandom(32)
    return hashlib.sha256(f"{insecure_seed}/{context}".encode()).digest()


def chacha_words(key: bytes, first_block: int, count: int) -> Tensor:
    """int64 [count] on the CPU: ChaCha20's stream from `first_block` on, with a counter of 64 bits."""
    words = torch.empty(count, dtype=torch.int64, device="cpu")
    block = first_block
    rest = words.numpy()
    while len(rest):
        # The library refuses to carry out of the counter's low 32 bits, so the cipher starts anew there.
        blocks = min(BLOCK // 8, 2**32 - block % 2**32)
        part = rest[: 8 * blocks]
        rest = rest[8 * blocks :]
        cipher = Cipher(algorithms.ChaCha20(key, block.to_bytes(16, "little")), None).encryptor()
        part[:] = np.frombuffer(cipher.update(_ZEROS[: part.nbytes]), "<i8")
        block += blocks
    return words


class AesWords:
    """AES-256 in counter mode, as a numbered series of words. One thread may use it at a time."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def at(self, position: int, count: int) -> np.ndarray:
        """int64 [count]: the words from number `position` on."""
        counter, skipped = divmod(position, 2)  # a block of the cipher is two words
        self._cipher.reset_nonce(counter.to_bytes(16, "big"))
        stop = skipped + count
        words = np.empty(stop + 2, np.int64)  # The cipher asks for one spare block after its output.
        output = words.data.cast("B")
        for start in range(0, 8 * stop, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: 8 * stop - start], output[start:])
        return words[skipped:stop]


class Keystream:
    """A stream of secret random words, each of 64 bits, and the draws that are made from them.

    The cipher's key is derived from `key` and `purpose`, so streams with different purposes are independent.
    No word is ever given out twice: repeated noise could be subtracted away.
    """

    def __init__(self, key: bytes, purpose: str) -> None:
        self._key = hashlib.blake2b(purpose.encode(), key=key, digest_size=32).digest()
        # ChaCha20 gets a key of its own, so that no key is used with two ciphers.
        self._chacha_key = hashlib.blake2b(
            purpose.encode(), key=key, digest_size=32, person=b"ChaCha20"
        ).digest()
        self._claimed = 0
        self._aes = AesWords(self._key)
        self._lock = threading.RLock()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Keystream cannot be copied or pickled: that would repeat it and expose its key")

    def claim(self, count: int) -> tuple[bytes, int]:
        """The cipher's key, and the position of the first of `count` words that nobody else will get.

        Words are claimed before they are made, so a draw that is interrupted skips them and repeats none.
        """
        if count < 0:
            raise ValueError(f"cannot draw {count} words")
        with self._lock:
            start = self._claimed
            self._claimed = start + int(count)
        return self._key, start

    def claim_chacha(self, count: int) -> tuple[bytes, int]:
        """The key for ChaCha20, and the first of enough blocks for `count` words. Nobody else will get them.

        A block is eight words. What a draw leaves of its last block is never used.
        """
        if count < 0:
            raise ValueError(f"cannot draw {count} words")
        _, first_block = self.claim(ceil_div(count, 8))
        return self._chacha_key, first_block

    def array(self, count: int) -> np.ndarray:
        """int64 [count]: the stream's next words, which are uniform."""
        with self._lock:
            _, position = self.claim(count)
            return self._aes.at(position, count)

    def words(self, count: int) -> Tensor:
        """The same, as a tensor on the CPU."""
        return torch.from_numpy(self.array(count))

    def uniform(self, count: int) -> np.ndarray:
        """float64 [count]: independent uniform values between 0 and 1, and never either."""
        return np.abs(signed_uniform(self.array(count)))

    def integers(self, count: int, below: int) -> Tensor:
        """Independent values in [0, below), uniform to within below / 2^63."""
        return self.words(count).bitwise_and_(2**63 - 1).remainder_(below)

    def permutation(self, count: int) -> Tensor:
        """int64 [count]: the numbers from 0 to count - 1 in a random order."""
        return self.words(count).argsort()


class _TorchAndPythonStates:
    """A snapshot of Python's global generator, and of torch's for the CPU and for `device`."""

    def __init__(self, device: torch.device | None = None) -> None:
        self._python = random.getstate()
        self._torch = torch.get_rng_state()
        self._device = device if device is not None and device.type in ("cuda", "mps") else None
        if self._device is not None:
            self._on_device = torch.get_device_module(self._device).get_rng_state(self._device)

    def restore(self) -> None:
        random.setstate(self._python)
        torch.set_rng_state(self._torch)
        if self._device is not None:
            torch.get_device_module(self._device).set_rng_state(self._on_device, self._device)


class GeneratorStates(_TorchAndPythonStates):
    """A snapshot of all the global generators, NumPy's too."""

    def __init__(self, device: torch.device | None = None) -> None:
        super().__init__(device)
        self._numpy = np.random.get_state()

    def moved(self) -> list[str]:
        """The names of the host's generators that have been used or seeded since the snapshot."""
        same = {
            "Python": random.getstate() == self._python,
            "NumPy": all(map(np.array_equal, np.random.get_state(), self._numpy)),
            "torch": torch.equal(torch.get_rng_state(), self._torch),
        }
        return [name for name in same if not same[name]]

    def restore(self) -> None:
        """Put the generators back as they were at the snapshot."""
        super().restore()
        np.random.set_state(self._numpy)


@contextmanager
def generators_restored(device: torch.device | None = None) -> Iterator[None]:
    """Afterwards, the global generators are as they were."""
    before = GeneratorStates(device)
    try:
        yield
    finally:
        before.restore()


def drawn_key() -> bytes:
    """A key from torch's global generator, which is as secret as that is."""
    return torch.randint(256, (32,), dtype=torch.uint8, device="cpu").numpy().tobytes()


@contextmanager
def forked_generators(device: torch.device) -> Iterator[None]:
    """Within this, the global generators are new ones, keyed by a draw from torch's and as secret as that is.

    Code that runs for one unit may then seed them, and that reveals nothing of any other unit's draws.
    """
    key = drawn_key()
    with generators_restored(device):
        seed_generators(Keystream(key, "fork"), device)
        yield


class SecretGenerators:
    """Secret states for the global generators, which dropout and a Dataset's random transforms draw from.

    Which draws a unit gets depends on its position in the batch. If they could be guessed, one inserted unit
    would visibly change the gradients of all those after it. The states are in place only while gradients are
    computed, so code that runs between steps can neither save them nor replace them by calling `manual_seed`.
    They are keyed afresh at each use, so another thread that seeds them meanwhile has no hold on later steps.
    """

    def __init__(self, stream: Keystream, device: torch.device) -> None:
        self._stream = stream
        self._device = device
        # NumPy's is exchanged whole, since copying its state would cost a small model's step a tenth.
        self._numpy = np.random.MT19937()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """A context in which the global generators have new secret states, and are then restored."""
        callers = _TorchAndPythonStates(self._device)
        callers_numpy = get_bit_generator()
        try:
            set_bit_generator(self._numpy)
            seed_generators(self._stream, self._device)
            yield
        finally:
            callers.restore()
            set_bit_generator(callers_numpy)


def seed_generators(stream: Keystream, device: torch.device) -> None:
    """Give Python's, NumPy's and torch's global generators secret states.

    This runs at every step, so it takes all its words in one draw: four for Python, four for NumPy, one for
    torch's seed, and the rest for the state of torch's CPU generator.
    """
    words = stream.array(_TWISTER_WORDS + 9)
    random.seed(int.from_bytes(words[:4].tobytes()))
    np.random.seed(words[4:8].view(np.uint32))
    seed = int(words[8]) % 2**62
    if device.type in ("cuda", "mps"):
        torch.get_device_module(device).manual_seed(seed)  # a GPU's generator uses the whole seed
    # The CPU's generator uses only 32 bits of a seed, so its whole Mersenne Twister state is replaced.
    state = _freshly_seeded_state().copy()
    state[0] = seed
    state[_TWISTER] = words[9:] & (2**32 - 1)
    torch.set_rng_state(torch.from_numpy(state.view(np.uint8)))


@cache
def _freshly_seeded_state() -> np.ndarray:
    """The state of a CPU generator of torch's that has drawn nothing, as int64. It begins with the seed."""
    seed = 2**40 + 12345
    state = torch.Generator("cpu").manual_seed(seed).get_state().numpy().view(np.int64)
    if state[0] != seed or state[_TWISTER][0] != seed % 2**32:
        raise RuntimeError(
            "this version of torch lays its generator's state out in a way that dptrain does not know"
        )
    return state
