"""A user's Dataset that is a part of another, and what its two sides have in common."""

from typing import Any

import pyarrow as pa
from torch.utils.data import Subset

from dptrain.data import overlap
from dptrain.data.items.listed_labels import listed_labels, source_keys
from dptrain.data.items.scan import Scan
from dptrain.findings import Caveat
from dptrain.findings.about_rows import SameLabelsOnBothSides, SplitByPosition


def origin(dataset: Any) -> tuple[Any, list[int]]:
    """The Dataset below any Subsets, and each item's place in it."""
    if not isinstance(dataset, Subset):
        return dataset, list(range(len(dataset)))
    whole, places = origin(dataset.dataset)
    return whole, [places[int(index)] for index in dataset.indices]


def object_to_a_split_by_position(train: Any, test: Any) -> SplitByPosition | None:
    """Object to a split such as random_split makes. `test` is None if there is no test Dataset."""
    if test is not None and _are_parts_of_one(train, test):
        return SplitByPosition(both_sides=True)
    if _is_a_shuffled_part(train):
        return SplitByPosition(both_sides=False)
    return None


def _is_a_shuffled_part(dataset: Any) -> bool:
    whole, places = origin(dataset)
    size = len(whole)
    table = _arrow_table(dataset)
    rows_in_use = getattr(dataset, "_indices", None)  # Hugging Face's list of them
    if table is not None and rows_in_use is not None:
        size = len(table)
        places = rows_in_use.column(0).to_pylist()
    return len(places) < size and places != sorted(places)


def _are_parts_of_one(train: Any, test: Any) -> bool:
    if isinstance(train, Subset) and isinstance(test, Subset):
        train_whole, train_places = origin(train)
        test_whole, test_places = origin(test)
        if train_whole is test_whole:
            return True
        # The same files are often opened twice, to give each side its own transforms.
        alike = type(train_whole) is type(test_whole) and len(train_whole) == len(test_whole)
        return alike and set(train_places).isdisjoint(test_places)
    train_table = _arrow_table(train)
    test_table = _arrow_table(test)
    if train_table is None or test_table is None:
        return False
    return len(train) < len(train_table) and train_table.equals(test_table)


def _arrow_table(dataset: Any) -> Any:
    """A Hugging Face Dataset's table, or None. One that was split keeps it whole, and shows fewer rows."""
    table = getattr(getattr(dataset, "data", None), "table", None)
    return table if isinstance(table, pa.Table) else None


def shared_items(train: Scan, test: Scan) -> list[Caveat]:
    """Compare the items by their places if the two are parts of one Dataset, and else by their contents.

    Contents do not show that an item is on both sides if it is random. Then only the labels give a hint.
    """
    train_whole, train_places = origin(train.dataset)
    test_whole, test_places = origin(test.dataset)
    if train_whole is test_whole:
        return overlap.shared_rows(
            (b"%d" % place for place in train_places), (b"%d" % place for place in test_places)
        )
    caveats = overlap.shared_rows(_keys_beside(train, test), _keys_beside(test, train))
    if (train.random or test.random) and list(map(str, train.labels)) == list(map(str, test.labels)):
        caveats.append(SameLabelsOnBothSides())
    return caveats


def _keys_beside(side: Scan, other: Scan) -> list[bytes]:
    """The side's keys, of the kind that the other side has."""
    if side.is_sampled or not other.is_sampled:
        return side.keys
    labels = listed_labels(side.dataset)
    if labels is None:
        return side.keys
    return source_keys(side.dataset, labels) or side.keys
