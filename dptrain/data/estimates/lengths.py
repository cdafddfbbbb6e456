"""Which tensors of a Dataset's items vary in length. The run saves that, or else their one length."""

from dataclasses import replace
from typing import Any

import numpy as np

from dptrain.data.caveats import Objection
from dptrain.data.encoding import Encoding
from dptrain.data.items import prepadded
from dptrain.data.items.scan import Scan
from dptrain.data.rows import INPUT
from dptrain.data.source import Request
from dptrain.data.structure import Spec, Structure
from dptrain.data.survey import Answers, Question
from dptrain.errors import DptrainError
from dptrain.findings import Fault
from dptrain.privacy.tally import Tally
from dptrain.tables.material_loss import is_material, units_among

LENGTHS, VARIES = "lengths", "varies"  # the name of the survey's question, and one of its answers
_FEWEST_OTHERS, _SHARE_OF_OTHERS = 2, 0.01  # of the units: so many may be left out for their length
_CLEAR = 4.0  # in standard deviations of the noise


def with_varying_lengths(
    train: Scan, owners: np.ndarray | None, answers: Answers, saved: Encoding | None
) -> Structure:
    """The items' structure, with the length that the survey found in place of the first item's.

    `owners` has a number for each training item's person, if they have ids. A `saved` run keeps its own.
    """
    reader, votes = train.reader, answers.get(LENGTHS, {})
    varying = set(reader.varying_names)
    if saved is not None:
        varying |= {spec.name for spec in saved.structure.specs if None in spec.shape}
    specs = []
    for spec in reader.structure.specs:
        length: Any = VARIES if spec.name in varying else votes.get(spec.name)
        if saved is None and length != VARIES and spec.name in votes:
            length = _checked_length(train, spec, length, owners)
        if spec.shape and length is not None:
            spec = replace(spec, shape=[None if length == VARIES else length, *spec.shape[1:]])
        specs.append(spec)
    return replace(reader.structure, specs=specs)


def _checked_length(items: Scan, spec: Spec, voted: int | None, owners: np.ndarray | None) -> int | str:
    """The owner's check of a vote that did not show lengths to vary.

    Either next to no unit has another length, or plainly many have. In between the run is refused, so two
    datasets that differ in one unit never both pass with different answers.
    """
    lengths = np.array(items.lengths[spec.name])
    values, codes = np.unique(lengths, return_inverse=True)
    weights = None if owners is None else 1 / np.bincount(owners)[owners]
    usual = voted or int(values[np.bincount(codes, weights).argmax()])
    others = units_among(lengths != usual, owners)
    units = units_among(np.ones(len(lengths), bool), owners)
    most_left_out = max(_FEWEST_OTHERS, _SHARE_OF_OTHERS * units) if voted else 0
    if others <= most_left_out:
        return usual
    if others > most_left_out + 2:
        return VARIES
    row = int((lengths != usual).argmax())
    raise DptrainError(
        f"{items.where(row)} has length {lengths[row]}, not {usual}, and there are too few units to show "
        f"privately that lengths vary: make them alike, or name the part {spec.path} in dataset.pad"
    )


def refuse_varying_input(scans: list[Scan], request: Request) -> None:
    """A built-in model takes inputs of one shape."""
    reader = scans[0].reader
    for spec in reader.structure.specs if request.model.kind != "custom" else []:
        if spec.name == INPUT and (spec.name in reader.padded_names or _first_unlike(scans, spec)):
            cause = "dataset.pad is set" if request.dataset.pad else _first_unlike(scans, spec)
            raise DptrainError(
                f"{cause}, and model={request.model.kind} takes inputs of one shape: "
                "pad or resize them alike, or use model=custom"
            )


def object_to_padding(scans: list[Scan], owners: list[np.ndarray | None], findings: list[str]) -> None:
    """The owner's check for padding that one unit decides. The lists have the training side first."""
    train = scans[0]
    for path, rows in train.unlike_the_mask.items():
        units = np.array(rows) if owners[0] is None else owners[0][rows]
        if len(np.unique(units)) == 1:
            message = (
                f"{train.where(rows[0])}: its part {path} is as long as the attention mask, and only here is "
                "it not padded like it, so one unit would decide whether it is cut.\n"
                "Give the texts unpadded, or pad them to another length."
            )
            findings.append(Objection(Fault.LEAK, message))
    for spec in train.reader.structure.specs:
        is_sequence = spec.dtype == "int64" or (spec.dtype == "float32" and len(spec.shape) <= 2)
        if is_sequence and spec.name not in train.reader.varying_names and _is_one_array(train, spec):
            sides = [
                (np.frombuffer(items.kept[spec.name], spec.dtype).reshape(-1, *filter(None, spec.shape)), own)
                for items, own in zip(scans, owners, strict=False)
                if items.kept is not None and _is_one_array(items, spec)
            ]
            findings.extend(prepadded.objections(sides, f"the part {spec.path} of {train.title}"))


def _is_one_array(items: Scan, spec: Spec) -> bool:
    """Whether that tensor is held in memory, and has one length in all the items."""
    return items.kept is not None and spec.name in items.kept and items.first_unlike(spec) is None


def length_question(items: Scan, rows: np.ndarray, request: Request) -> dict[str, Question]:
    """The question of each tensor's length among the training `rows`.

    Its answer for a tensor is the one length that nearly all units have, or that lengths vary, or None if
    there are too few units to tell.
    """
    names = [
        spec.name
        for spec in items.reader.structure.specs
        if spec.shape
        and spec.name not in items.reader.varying_names
        and (spec.name != INPUT or request.model.kind == "custom")
    ]

    def ask(tally: Tally, _: Answers) -> dict[str, int | str | None]:
        share = tally.part(1 / len(names))
        return {name: _voted_length(np.array(items.lengths[name])[rows], share) for name in names}

    return {LENGTHS: Question(0.6, ask)} if names else {}


def of_saved_lengths(
    items: Scan, structure: Structure, owners: np.ndarray | None, findings: list[str]
) -> np.ndarray:
    """bool [items]: whether each has the lengths that `structure` fixes. The others get a note."""
    fits = np.ones(len(items), bool)
    for spec in structure.specs:
        if spec.shape and spec.shape[0] is not None and spec.name in items.lengths:
            fits &= np.array(items.lengths[spec.name]) == spec.shape[0]
    if not fits.all():
        note = (
            f"{items.where(int(fits.argmin()))} is left out, as too few training items have another length "
            f"than the usual one ({np.count_nonzero(~fits):,} in all); dataset.pad keeps them"
        )
        findings.append(Objection(Fault.LOSS, note) if is_material(~fits, owners) else note)
    return fits


def _voted_length(lengths: np.ndarray, tally: Tally) -> int | str | None:
    values, codes = np.unique(lengths, return_inverse=True)
    voting = tally.part(0.6)
    counts = voting.select_one_each(list(map(str, values)), codes, 1)
    usual = int(max(counts, key=counts.__getitem__)) if counts else None
    (others,), deviation = tally.part(0.4).sums((lengths != usual)[:, None])
    # If no length passed, that shows nothing unless one that all the units had would surely have passed.
    allowance = 0 if counts else voting.threshold(1) + _CLEAR * voting.deviation
    return VARIES if others > allowance + _CLEAR * deviation else usual


def _first_unlike(scans: list[Scan], spec: Spec) -> str | None:
    """A message on the first item in which that tensor has another length than in item 0, if there is one."""
    for items in scans:
        if (row := items.first_unlike(spec)) is not None:
            return f"{items.where(row)} has length {items.lengths[spec.name][row]}, not {spec.shape[0]}"
    return None
