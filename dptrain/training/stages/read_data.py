"""Stages 2 and 4: read, split and check the data; and once there is a plan, encode it as tensors."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from dptrain.config import Config
from dptrain.data.encoding import SPLIT, Encoding
from dptrain.data.readers import reader
from dptrain.data.rows import Rows
from dptrain.data.source import Request, Source
from dptrain.data.survey import Answers, Unsurveyed
from dptrain.distributed.ranks import Ranks
from dptrain.errors import DptrainError
from dptrain.findings import Caveat, Fault, Finding, raise_objections
from dptrain.objectives.objective import Objective
from dptrain.observer import Progress
from dptrain.runs.commitment import saved_encoding
from dptrain.runs.folder import RunFolder
from dptrain.runs.starting_point import StartingPoint
from dptrain.training.stages.specify_run import RunSpec


@dataclass(frozen=True)
class EncodedRows:
    """The two sides of the data as tensors."""

    train: Rows
    test: Rows | None
    exact_units: int  # on the training side; this may be shown to the user, and is never saved
    held_out_share: float | None  # 0 beside a separate test set, and None without a test side
    findings: list[Finding]


def read_data(spec: RunSpec, folder: RunFolder | None, ranks: Ranks, progress: Progress) -> Unsurveyed:
    """The run's data, split and checked. A resumed run reads it as its saved encoding says."""
    saved = ranks.from_leader(lambda: saved_encoding(folder) if folder else None)
    return read_source(spec.config, spec.objective, progress, spec.start, saved, spec.parts.dataset)


def encode_rows(data: Unsurveyed, encoding: Encoding, ranks: Ranks) -> EncodedRows:
    """Turn each row into tensors, by the encoding alone."""
    source = data.under(encoding.survey)
    train, test = source.encode(encoding)
    # Ranks divide a batch by row number. If they numbered differently, one record could enter a step twice.
    if not ranks.agree(train.fingerprint):
        raise DptrainError("the ranks have different training rows, or the same rows in another order")
    held_out_share = None if data.test_side is None else data.test_side.share
    findings = [*source.findings, *source.findings_under(encoding)]
    return EncodedRows(train, test, source.units, held_out_share, findings)


def read_source(
    config: Config,
    objective: Objective,
    progress: Progress,
    start: StartingPoint,
    saved: Encoding | None = None,
    dataset: Any = None,
    judge: Callable[[Iterable[Finding], Collection[Fault]], None] = raise_objections,
) -> Unsurveyed:
    """Read the data in the objective's units, and stop on any objection that applies to this run.

    Some objections come to light only once the survey has answered, so the result raises those later.

    Args:
        start: The starting weights, whose own encoding a reader may have to follow.
        saved: The encoding of the run that is resumed.
        dataset: What a Python caller gave in place of the dataset that the settings name.
        judge: Gets the findings, with the faults that stop this run. `dptrain check` notes them and goes on.
    """
    request = Request(config.dataset, config.model, objective, progress, saved, start.encoding)
    module = reader(config.dataset.kind)
    faults = stopping_faults(config, saved)
    data = module.read(request) if dataset is None else module.from_datasets(request, dataset)
    judge(data.findings, faults)
    if config.covers_folder or config.privacy.account is not None:
        _refuse_testing_on_training_data(data)

    def settled_and_checked(answers: Answers) -> Source:
        source = data.settled(answers)
        judge(source.findings, faults)
        return source

    return objective.as_units(replace(data, settled=settled_and_checked), config.dataset)


def stopping_faults(config: Config, saved: Encoding | None = None) -> list[Fault]:
    """The faults that stop this run. `saved` is the encoding of a run that is resumed."""
    if saved is not None:
        # A resumed run has passed the check of the release that began it, whose rules may have been others.
        return [Fault.LOSS] if saved.split == SPLIT else []
    if config.covers_folder:
        return [Fault.LOSS, Fault.PEOPLE, Fault.LEAK]
    if config.adds_noise:
        return [Fault.LOSS, Fault.PEOPLE]
    return [Fault.LOSS]


def _refuse_testing_on_training_data(data: Unsurveyed) -> None:
    """Other runs are marked as not private for this. Here the mark would be an exact fact about the data."""
    if any(isinstance(finding, Caveat) and finding.voids for finding in data.findings):
        raise DptrainError(
            "the test set is the training data, or much of it is, so it would test nothing: give other test "
            "rows, or let dataset.test_share hold some out"
        )
