"""Findings about rows: their labels, people and split, and images, arrays and items."""

from dataclasses import dataclass
from pathlib import Path

from dptrain.config.typed_settings import Setting
from dptrain.findings import Caveat, Fault, Objection, Remark

# In these findings, a `source` names a file, a folder or a Dataset, and a `place` names one row of it.


# People


@dataclass(frozen=True)
class RepeatedIds(Objection):
    """Something in the data seems to hold the ids of people who have several rows."""

    fault = Fault.PEOPLE
    source: str
    holder: str  # the column's title, or the name of the array, key or attribute
    setting: str  # the value of dataset.user that names it

    def remedy(self) -> Setting:
        """To protect those people."""
        return Setting("dataset.user", self.setting)


@dataclass(frozen=True)
class RepeatedFileNames(Objection):
    """The paths of images seem to name people who have several images."""

    fault = Fault.PEOPLE
    folder: Path
    setting: str  # the value of dataset.user that finds the people in the paths


@dataclass(frozen=True)
class JoinedIds(Remark):
    """Two spellings that are taken for one id."""

    first: str
    second: str


@dataclass(frozen=True)
class RoundedIds(Remark):
    """Ids that a spreadsheet wrote in scientific notation."""

    example: str


@dataclass(frozen=True)
class AmbiguousId(Remark):
    """An id such as 12.000, in data that also has the id 12."""

    text: str
    as_decimal: str
    as_thousands: str


@dataclass(frozen=True)
class IdsCutToZeros(Caveat):
    """Some long ids equal others up to the 15th digit, and have only zeros after it."""


@dataclass(frozen=True)
class IdsKeptApart(Caveat):
    """A run of the first release keeps its own people, though some of their ids would now be joined."""


@dataclass(frozen=True)
class MissingTestIds(Objection):
    """The training rows of an .npz file have ids, and its test rows have none."""

    fault = Fault.LEAK
    source: str
    array: str  # the name that their array should have


@dataclass(frozen=True)
class UnknownTestPeople(Caveat):
    """What remains of MissingTestIds in a run that it does not stop."""


# The split


@dataclass(frozen=True)
class NoRowHeldOut(Remark):
    """By chance, every unit fell on the training side."""

    share: float


@dataclass(frozen=True)
class TestsOnTrainingData(Caveat):
    """Most of a separate test set is training data, or most of the training data is in it."""

    voids = True


@dataclass(frozen=True)
class SharedRows(Caveat):
    """Part of a separate test set seems to be copied from the training data."""

    matches: int


@dataclass(frozen=True)
class SameLabelsOnBothSides(Caveat):
    """Two Datasets of random items, whose contents cannot be compared, have the same labels."""


@dataclass(frozen=True)
class SplitByPosition(Objection):
    """The training Dataset was drawn from a larger one by position, as random_split does."""

    fault = Fault.LEAK
    both_sides: bool  # whether the test Dataset is the other part


@dataclass(frozen=True)
class TinyTestFolder(Objection):
    """A test folder that no setting names, and that might not exist without one of its few units."""

    fault = Fault.LEAK
    folder: Path


@dataclass(frozen=True)
class FoldersChosen(Remark):
    """The folders inside dataset.path that are taken for the two sides."""

    train: Path
    test: Path | None


@dataclass(frozen=True)
class AlphabetsChosen(Remark):
    """The parts of Omniglot that are taken for the two sides."""

    train: Path
    test: Path


# Labels


@dataclass(frozen=True)
class UnfitLabels(Remark):
    """Rows that are left out, because their labels do not fit the model's outputs."""

    place: str
    count: int
    label: str  # the first, as `shown_label` gives it
    rule: str  # the objective's `label_rule`


@dataclass(frozen=True)
class ManyUnfitLabels(Objection):
    """So many labels do not fit that the outputs are probably the wrong ones."""

    fault = Fault.LOSS
    unfit: UnfitLabels


@dataclass(frozen=True)
class UnnamedLabelNumbers(Objection):
    """The labels are bare numbers, and nothing says which of the run's named classes they mean."""

    fault = Fault.LOSS
    source: str
    classes: tuple[str, ...]


@dataclass(frozen=True)
class UnselectedClass(Objection):
    """A label that is too common to be a slip, and too rare for the survey to select it."""

    fault = Fault.LOSS
    place: str
    name: str
    count: int  # of all the rows that would be left out
    classes: tuple[str, ...]
    declaration: Setting | None  # of all the classes; None if that cannot be typed

    def remedy(self) -> Setting | None:
        """All the classes that the labels have."""
        return self.declaration


@dataclass(frozen=True)
class ExactOutputs(Objection):
    """The objective names its outputs from the labels, without noise."""

    fault = Fault.LEAK
    fact: str  # the first of `Outputs.public`


# Images


@dataclass(frozen=True)
class IgnoredFiles(Remark):
    """Files below a folder of images that give no row."""

    folder: Path
    count: int
    example: str
    labelled: bool  # if so, an image counts only inside a class folder


@dataclass(frozen=True)
class UnusedFolder(Remark):
    """A folder such as val/ that is on neither side."""

    folder: Path


@dataclass(frozen=True)
class EmptyClassFolder(Remark):
    """A folder beside the class folders that has no images."""

    folder: Path


@dataclass(frozen=True)
class SeveralFrames(Remark):
    """Animations or multi-page files among the images."""

    count: int
    example: Path


@dataclass(frozen=True)
class ImagesStreamed(Remark):
    """The images do not fit in dataset.memory_gb."""

    gigabytes: float


# Arrays, and the items of a Dataset


@dataclass(frozen=True)
class UnusedArrays(Remark):
    """Arrays of an .npz file that are neither inputs, labels nor ids."""

    source: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class UnusedSplits(Remark):
    """Entries of a DatasetDict that are on neither side."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class TextPartsLeftOut(Remark):
    """Parts of the items that a model cannot take."""

    parts: tuple[str, ...]


@dataclass(frozen=True)
class NotFiniteArrays(Remark):
    """The training arrays hold NaN or an infinity."""

    source: str


@dataclass(frozen=True)
class NotFiniteItems(Remark):
    """Items that hold NaN or an infinity."""

    place: str
    count: int


@dataclass(frozen=True)
class ItemsFetched(Remark):
    """The items are not kept in memory."""

    random: bool  # otherwise they do not fit in dataset.memory_gb


@dataclass(frozen=True)
class OddLengths(Remark):
    """A few items that are left out, because the run fixes a length that they do not have."""

    place: str
    count: int


@dataclass(frozen=True)
class ReorderedKeys(Objection):
    """The items order their keys in several ways, so the first item would decide the order that is saved."""

    fault = Fault.LEAK
    place: str


@dataclass(frozen=True)
class PaddedToOneUnit(Objection):
    """The rows seem padded to the longest of them, so one unit would decide their shape."""

    fault = Fault.LEAK
    source: str
    part: str | None  # of an item; None for an array of an .npz file


@dataclass(frozen=True)
class OneUnitUnlikeTheMask(Objection):
    """A part is padded like the attention mask in all the items but those of one unit."""

    fault = Fault.LEAK
    place: str
    part: str
