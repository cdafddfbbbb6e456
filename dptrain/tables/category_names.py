"""The one name that all the spellings of a category have, and its digest."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import mmh3
import numpy as np

from dptrain.tables.descriptions import Description
from dptrain.user_text import fold


def digest(text: str) -> int:
    """A 64-bit hash of a category or a text, which is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


class Reading(NamedTuple):
    """How a column's cells become categories. A run saves it."""

    exact: bool = False  # as a schema's text: 250.0 and 250.00 are two codes, and NA is no null
    present: Sequence[str] = ()  # declared categories that would otherwise mark a missing value
    typography: bool = False  # as `fold` takes it
    murmur: bool = False  # the upper half of a digest is MurmurHash3, which an ONNX file can compute too

    @classmethod
    def of(cls, description: Description) -> "Reading":
        """From a column's saved description."""
        return cls(
            exact=description.get("exact", False),
            present=description.get("present", ()),
            typography=description.get("typography", False),
            murmur=description.get("murmur", False),
        )


def category_name(text: str, reading: Reading) -> str:
    """The one spelling of the category that a cell holds."""
    if reading.exact and text.replace(".", "").isdecimal():
        return text
    return fold(text, reading.typography)


def category_digests(texts: Iterable[str], reading: Reading) -> np.ndarray:
    """uint64 [texts]: the digests of the texts' category names."""
    return name_digests([category_name(text, reading) for text in texts], reading)


def name_digests(names: Sequence[str], reading: Reading) -> np.ndarray:
    """uint64 [names]: the digests of names that `category_name` has given."""
    digests = np.array([digest(name) for name in names], np.uint64)
    if not reading.murmur:
        return digests
    upper = np.array([mmh3.hash(name.encode(), signed=False) for name in names], np.uint64)
    return (upper << np.uint64(32)) | (digests & np.uint64(2**32 - 1))
