"""A user's Dataset that is a part of another, and what its two sides have in common."""

from typing import Any

import pyarrow as pa
from torch.utils.data import Subset

from dptrain.data import split
from dptrain.data.caveats import Caveat, Objection
from dptrain.data.items.scan import Scan
from dptrain.findings import Fault

_GIVE_THE_WHOLE = (
    "so one more item would move many others in or out of training.\n"
    "Give the whole Dataset, of which dataset.test_share holds a part out."
)


def origin(dataset: Any) -> tuple[Any, list[int]]:
    """The Dataset below any Subsets, and each item's place in it."""
    if not isinstance(dataset, Subset):
        return dataset, list(range(len(dataset)))
    whole, places = origin(dataset.dataset)
    return whole, [places[int(index)] for index in dataset.indices]


def object_to_a_split_by_position(train: Any, test: Any, findings: list[str]) -> None:
    """As random_split and train_test_split make. `test` is None if there is no test Dataset."""
    if test is not None and _are_parts_of_one(train, test):
        message = f"the training and the test Dataset are parts of one, split by position, {_GIVE_THE_WHOLE}"
        findings.append(Objection(Fault.LEAK, message))
    elif _is_a_shuffled_part(train):
        message = f"the training Dataset is a part of another, drawn by position, {_GIVE_THE_WHOLE}"
        findings.append(Objection(Fault.LEAK, message))


def _is_a_shuffled_part(dataset: Any) -> bool:
    whole, places = origin(dataset)
    size, shown = len(whole), getattr(dataset, "_indices", None)
    if _arrow_table(dataset) is not None and shown is not None:  # Hugging Face's list of the rows in use
        size, places = len(_arrow_table(dataset)), shown.column(0).to_pylist()
    return len(places) < size and places != sorted(places)


def _are_parts_of_one(train: Any, test: Any) -> bool:
    if isinstance(train, Subset) and isinstance(test, Subset):
        (ours, our_places), (theirs, their_places) = origin(train), origin(test)
        # The same files are often opened twice, to give each side its own transforms.
        twins = (
            type(ours) is type(theirs) and len(ours) == len(theirs) and not {*our_places} & {*their_places}
        )
        return ours is theirs or twins
    ours, theirs = _arrow_table(train), _arrow_table(test)
    return ours is not None and theirs is not None and len(train) < len(ours) and ours.equals(theirs)


def _arrow_table(dataset: Any) -> Any:
    """A Hugging Face Dataset's table, or None. One that was split keeps it whole, and shows fewer rows."""
    table = getattr(getattr(dataset, "data", None), "table", None)
    return table if isinstance(table, pa.Table) else None


def note_shared_items(train: Scan, test: Scan, findings: list[str]) -> None:
    """Compare the items by their places if the two are parts of one Dataset, and else by their contents.

    Contents do not show that an item is on both sides if it is random. Then only the labels give a hint.
    """
    (ours, our_places), (theirs, their_places) = origin(train.dataset), origin(test.dataset)
    if ours is theirs:
        split.note_shared_rows(
            (b"%d" % place for place in our_places), (b"%d" % place for place in their_places), findings
        )
        return
    split.note_shared_rows(train.keys, test.keys, findings)
    if (train.random or test.random) and list(map(str, train.labels)) == list(map(str, test.labels)):
        findings.append(
            Caveat(
                "the test Dataset has the same labels in the same order as the training Dataset. If it holds "
                "the same records, exact test metrics give them away"
            )
        )
