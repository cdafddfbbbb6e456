"""The classes that the labels really have, for the owner's check. They are exact, and are never saved."""

from collections.abc import Sequence

import numpy as np

from dptrain.config.typed_settings import Setting, as_typed
from dptrain.data import class_pairs
from dptrain.data.labels import Labels, Texts, are_numbered, sorted_classes, without_dashes
from dptrain.tables.material_loss import is_material
from dptrain.user_text import fold

_FEWEST_IN_A_CLASS = 10  # units; a label that fewer have is taken for a slip, and may be left out
_LONGEST_LIST = 2000  # characters
_MOST_NUMBERS_LISTED = 12


class FoundClasses:
    """Each class of some labels by its folded name, with its commonest spelling and its number of units."""

    def __init__(self, labels: Labels) -> None:
        spellings, codes = labels.as_classes() if labels.kept is None else _highest_labels(labels)
        weights = np.ones(len(codes)) if labels.users is None else 1 / np.bincount(labels.users)[labels.users]
        units = np.bincount(codes[codes >= 0], weights[codes >= 0], minlength=len(spellings))
        self._labels = labels
        self._codes = codes  # each row's spelling, or -1 if it has no class
        self._folded = [fold(text) for text in spellings]
        self._spellings: dict[str, str] = {}
        self._units: dict[str, float] = {}
        commonest_first = sorted(np.flatnonzero(units).tolist(), key=lambda code: -units[code])
        same = class_pairs.same_classes([self._folded[code] for code in commonest_first])
        self._folded = [same.get(name, name) for name in self._folded]
        for code in commonest_first:
            name = self._folded[code]
            self._spellings.setdefault(name, spellings[code])
            self._units[name] = self._units.get(name, 0.0) + units[code]

    def name_of(self, row: int) -> str:
        """The class of a row that has one."""
        return self._spellings[self._folded[self._codes[row]]]

    def row_of_a_lost_class(self, lost: np.ndarray, outputs: list[str]) -> int | None:
        """A `lost` row whose label is no output, though so many units have it that it is a class."""
        if self._labels.kept is None:
            known = {fold(name) for name in outputs}
        else:
            known = {str(number) for number in range(len(outputs))}
        rows = lost & self._rows_of(set(self._held_by(_FEWEST_IN_A_CLASS)) - known)
        return int(rows.argmax()) if rows.any() else None

    def declaration(self, selected: Sequence[str] = ()) -> Setting | None:
        """The setting that declares these classes and the `selected` ones; None if it could not be typed.

        What is declared is saved, so the rarest labels are in it only if too much would be lost without them.
        """
        labels = self._labels
        for fewest in (_FEWEST_IN_A_CLASS, 2, 0):
            held = self._held_by(fewest)
            if len(held) > 1 and not is_material(~self._rows_of(set(held)), labels.users):
                break
        spellings = {name: self._spellings[name] for name in held}
        if labels.kept is None:
            # A class that was selected only as its pair's other half may have no rows.
            spellings = {fold(name): name for name in selected if fold(name) in self._units} | spellings
        # A Dataset's own classes keep their order, and any others follow them.
        own = {fold(name): at for at, name in enumerate(labels.own_classes)}
        ordered = sorted(sorted_classes(list(spellings)), key=lambda name: own.get(name, len(own)))
        by_position = labels.kept is not None or (labels.numbers_are_positions and not own)
        if by_position and ordered and all(map(str.isdecimal, ordered)):
            return Setting("dataset.classes", max(2, len(selected), int(ordered[-1]) + 1))
        if len(ordered) > _MOST_NUMBERS_LISTED and are_numbered(ordered):
            return Setting("dataset.classes", len(ordered))
        return _as_setting([" ".join(spellings[name].split()) for name in ordered])

    def _held_by(self, fewest: int) -> list[str]:
        """The classes that at least `fewest` units have."""
        names = without_dashes(list(self._units))
        return [name for name in names if round(self._units[name], 6) >= fewest]

    def _rows_of(self, names: set[str]) -> np.ndarray:
        """bool [rows]: whose class is one of these."""
        chosen = [name in names for name in self._folded]
        return np.array([*chosen, False])[self._codes]  # the last entry is for the code -1


def _highest_labels(labels: Labels) -> Texts:
    """For tensors of class numbers: each row's highest, which decides how many classes it needs."""
    assert labels.numbers is not None
    highest = [np.asarray(label, np.int64).max(initial=-1) for label in labels.numbers]
    values, codes = np.unique(highest, return_inverse=True)
    return [str(value) for value in values], np.where(values[codes] >= 0, codes, -1)


def _as_setting(names: list[str]) -> Setting | None:
    setting = Setting("dataset.classes", tuple(names))
    typed = as_typed(setting)
    can_be_typed = typed.isprintable() and "${" not in typed  # Hydra takes that for another setting
    if len(names) < 2 or len(typed) > _LONGEST_LIST or not can_be_typed:
        return None
    return setting
