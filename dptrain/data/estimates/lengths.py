"""Which tensors of a Dataset's items vary in length. The run saves that, or else their one length."""

from dataclasses import replace
from typing import Any

import numpy as np

from dptrain.data.encoding import Encoding
from dptrain.data.items.scan import Scan
from dptrain.data.rows import INPUT
from dptrain.data.source import Request
from dptrain.data.structure import Spec, Structure
from dptrain.data.survey import Answers, Question
from dptrain.errors import DptrainError
from dptrain.privacy.tally import Tally
from dptrain.tables.material_loss import units_among

LENGTHS = "lengths"  # the name of the survey's question
VARIES = "varies"  # one of its answers
# So many units may be left out for having another length than the usual one, or this share if that is more.
_FEWEST_OTHERS = 2
_SHARE_OF_OTHERS = 0.01
_CLEAR = 4.0  # in standard deviations of the noise


def with_varying_lengths(
    train: Scan, owners: np.ndarray | None, answers: Answers, saved: Encoding | None
) -> Structure:
    """The items' structure, with the length that the survey found in place of the first item's.

    `owners` has a number for each training item's person, if they have ids. A `saved` run keeps its own.
    """
    reader = train.reader
    votes = answers.get(LENGTHS, {})
    varying = set(reader.varying_names)
    if saved is not None:
        varying |= {spec.name for spec in saved.structure.specs if None in spec.shape}
    specs = []
    for spec in reader.structure.specs:
        length: Any = VARIES if spec.name in varying else votes.get(spec.name)
        if saved is None and length != VARIES and spec.name in votes:
            length = _checked_length(train, spec, length, owners)
        if spec.shape and length is not None:
            first_axis = None if length == VARIES else length
            spec = replace(spec, shape=[first_axis, *spec.shape[1:]])
        specs.append(spec)
    return replace(reader.structure, specs=specs)


def _checked_length(items: Scan, spec: Spec, voted: int | None, owners: np.ndarray | None) -> int | str:
    """The owner's check of a vote that did not show lengths to vary.

    Either next to no unit has another length, or plainly many have. In between the run is refused, so two
    datasets that differ in one unit never both pass with different answers.
    """
    lengths = np.array(items.lengths[spec.name])
    if voted:
        usual = voted
        units = units_among(np.ones(len(lengths), bool), owners)
        most_left_out = max(_FEWEST_OTHERS, _SHARE_OF_OTHERS * units)
    else:  # the commonest length was not released with noise, so it serves only if all the units have it
        values, codes = np.unique(lengths, return_inverse=True)
        weights = None if owners is None else 1 / np.bincount(owners)[owners]
        usual = int(values[np.bincount(codes, weights).argmax()])
        most_left_out = 0
    others = units_among(lengths != usual, owners)
    if others <= most_left_out:
        return usual
    if others > most_left_out + 2:
        return VARIES
    row = int((lengths != usual).argmax())
    raise DptrainError(
        f"{items.where(row)} has length {lengths[row]}, not {usual}, and there are too few units to show "
        f"privately that lengths vary: make them alike, or name the part {spec.path} in dataset.pad"
    )


def length_question(items: Scan, rows: np.ndarray, request: Request) -> dict[str, Question]:
    """The question of each tensor's length among the training `rows`.

    Its answer for a tensor is the one length that nearly all units have, or that lengths vary, or None if
    there are too few units to tell.
    """
    settled = set(items.reader.varying_names)
    if request.model.kind != "custom":  # a built-in model takes inputs of one shape
        settled.add(INPUT)
    names = [spec.name for spec in items.reader.structure.specs if spec.shape and spec.name not in settled]

    def ask(tally: Tally, _: Answers) -> dict[str, int | str | None]:
        share = tally.part(1 / len(names))
        return {name: _voted_length(np.array(items.lengths[name])[rows], share) for name in names}

    return {LENGTHS: Question(portion=0.6, ask=ask)} if names else {}


def _voted_length(lengths: np.ndarray, tally: Tally) -> int | str | None:
    """Select the usual length, and then count with noise the units that have another."""
    values, codes = np.unique(lengths, return_inverse=True)
    voting = tally.part(0.6)
    counts = voting.select_one_each(list(map(str, values)), codes, 1)
    usual = int(max(counts, key=counts.__getitem__)) if counts else None
    (others,), deviation = tally.part(0.4).sums((lengths != usual)[:, None])
    # If no length passed, every unit counts among the others. That shows lengths to vary only if there are so
    # many units that a length which they all had would surely have passed.
    allowance = 0 if counts else voting.threshold(1) + _CLEAR * voting.deviation
    return VARIES if others > allowance + _CLEAR * deviation else usual
