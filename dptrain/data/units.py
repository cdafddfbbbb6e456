"""Who the rows of a user's own data belong to, and which of them are held out."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from dptrain.config.schema import DatasetConfig
from dptrain.data.labels import fold
from dptrain.data.rows import Where
from dptrain.errors import DptrainError

DEFAULT_TEST_SHARE = 0.2


def held_out(keys: Iterable[bytes], share: float) -> np.ndarray:
    """bool [rows]: True for the test rows, each of which is held out with probability `share`.

    A row's key is its person's id if there is one, else its own content or name, and a hash of the key
    decides. A draw by position would let one inserted row move every later row across the split, and a secret
    draw could not be repeated by a resumed run.
    """
    digests = b"".join(hashlib.blake2b(key, digest_size=8, person=b"dptrain split").digest() for key in keys)
    test = np.frombuffer(digests, dtype="<u8") / 2.0**64 < share
    if test.all():
        raise DptrainError(f"dataset.test_share={share:g} leaves no training rows: lower it, or add data")
    return test


def share_held_out(config: DatasetConfig, has_test_set: bool) -> float:
    """The share of the rows to hold out: dataset.test_share or its default, or 0 if there is a test set."""
    if not has_test_set:
        return DEFAULT_TEST_SHARE if config.test_share is None else config.test_share
    if config.test_share is not None:
        raise DptrainError(
            "dataset.test_share has no effect beside a separate test set: leave one of them out"
        )
    return 0.0


def split_rows(
    share: float, contents: Iterable[bytes], people: Sequence[str] | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The training and the test row numbers. `contents` identifies each row, and is read only if needed."""
    if people is not None:
        keys: Iterable[bytes] = (person.encode(errors="backslashreplace") for person in people)
    else:
        keys = _numbered(contents)
    test = held_out(keys, share)
    if share and not test.any():
        notes.append(f"dataset.test_share={share:g} held out no row, so there are no test metrics")
    return np.flatnonzero(~test), np.flatnonzero(test)


def _numbered(contents: Iterable[bytes]) -> Iterator[bytes]:
    """Each row's content with its occurrence number, so that equal rows are held out independently.

    A table of few distinct rows would otherwise lose all the copies of some. One more copy of a row adds one
    key and changes no other, so the training set still gains at most one row.
    """
    seen: Counter[bytes] = Counter()
    for content in contents:
        seen[content] += 1
        yield content + seen[content].to_bytes(8, "little")


def person_ids(spellings: Sequence[str], notes: list[str]) -> list[str]:
    """The id of each row, with different spellings of an id made equal.

    A person who was counted as two would be less protected.
    """
    folded = {text: fold(text) for text in set(spellings)}
    if len(set(folded.values())) < len(folded):
        notes.append(
            "ids in dataset.user that differ only in letter case, spacing or a final .0 count as one person; "
            "if they are different people, make their ids differ by more"
        )
    return [folded[text] for text in spellings]


def person_numbers(people: Sequence[str] | None, rows: np.ndarray | None = None) -> np.ndarray | None:
    """For each of `rows` (all by default), its person's number, from 0 without gaps."""
    if people is None:
        return None
    numbers: dict[str, int] = {}
    chosen = people if rows is None else (people[row] for row in rows)
    return np.array([numbers.setdefault(person, len(numbers)) for person in chosen], dtype=np.int64)


def as_users(numbers: np.ndarray | None) -> Tensor | None:
    """The result of `person_numbers` as the tensor that `Rows.users` holds; None stays None."""
    return None if numbers is None else torch.from_numpy(numbers)


def note_not_finite(source: object, notes: list[str], *values: np.ndarray) -> None:
    """Add a note about `source` if any of the arrays holds NaN or an infinity."""
    if any(each.dtype.kind == "f" and not np.isfinite(each).all() for each in values):
        notes.append(f"{source} has NaN or infinite numbers; a unit that has any adds nothing to training")


def refuse_shared_people(train: Sequence[str], test: Sequence[str], where: Where) -> None:
    """Refuse a test set that has a person of the training set, because test rows are not protected."""
    known = set(train)
    for row, person in enumerate(test):
        if person in known:
            raise DptrainError(
                f"{where(row)}: this person (dataset.user) is also in the training data. Test rows are not "
                "protected, so keep each person on one side."
            )
