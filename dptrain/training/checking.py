"""`dptrain check`: a run's stages up to its first step, with no noise drawn, nothing spent and nothing saved.

The survey's rehearsal stands in for the survey, and the exact count for the noised one.
"""

import copy
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import replace

from dptrain.config.loading import flattened
from dptrain.config.parsed import ParsedSettings
from dptrain.config.typed_settings import Setting, as_override, joined
from dptrain.data.encoding import Encoding
from dptrain.data.rows import Rows
from dptrain.data.workers import workers_stopped_afterwards
from dptrain.distributed.ranks import Ranks
from dptrain.errors import DptrainError
from dptrain.findings import Fault, Finding, Objected, objections
from dptrain.gradients.out_of_memory import lack_of_memory_named
from dptrain.gradients.precision import exact_gradients
from dptrain.metrics.estimates import Estimates
from dptrain.observer import Progress
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import generators_restored, new_key
from dptrain.privacy.statistics import Rehearsal
from dptrain.releases import planning
from dptrain.releases.admission import book_under, refuse_plan_without_room, terms_of
from dptrain.releases.committing import refuse_data_inside
from dptrain.releases.rehearsal import rehearse
from dptrain.reports.checkup import Checkup, Sizes, Stop, Verdict
from dptrain.reports.facts import plan_facts
from dptrain.reports.formatting import shown_below
from dptrain.reports.setup_lines import setup_lines
from dptrain.reports.wording import words
from dptrain.runs.commitment import Commitment
from dptrain.runs.folder import RunFolder
from dptrain.training.forecast import forecast_for
from dptrain.training.from_python import with_output_count
from dptrain.training.masks import refuse_private_rows
from dptrain.training.stages.agree_on_plan import AgreedPlan
from dptrain.training.stages.begin_record import findings_before_training
from dptrain.training.stages.build_trainer import build_model, build_trainer
from dptrain.training.stages.read_data import encode_rows, read_source
from dptrain.training.stages.specify_run import RunSpec, UserParts, specify_run
from dptrain.training.trainer import Trainer
from dptrain.training.worth import class_sizes

_MOST_ROUNDS = 5
_FAR_ABOVE_THE_NOISE = 1000  # times its standard deviation

# The settings and the run folder that the user's overrides give, with some more words after them.
Compose = Callable[[list[str]], tuple[ParsedSettings, str]]


def check_with_remedies(compose: Compose, parts: UserParts, progress: Progress) -> Verdict:
    """Check the settings. One stop can hide another, so check them again with the remedies found."""
    stops: list[Stop] = []
    needed: dict[str, Setting] = {}
    for _ in range(_MOST_ROUNDS):
        settings, place = compose([as_override(setting) for setting in needed.values()])
        # A user's model is changed as it is made ready for training.
        own_parts = with_output_count(settings, replace(parts, model=copy.deepcopy(parts.model)))
        checkup = check_run(settings, RunFolder(place), own_parts, progress)
        new_stops = [stop for stop in checkup.stops if stop not in stops]
        stops += new_stops
        remedies = _together([stop.remedy for stop in new_stops], settings)
        if not remedies:
            break
        needed |= remedies
    optional = _together([finding.remedy() for finding in checkup.notes()], settings)
    return Verdict(stops, list(needed.values()), list(optional.values()), checkup)


def _together(remedies: list[Setting | None], settings: ParsedSettings) -> dict[str, Setting]:
    """By key, one setting that has the remedies' values and those that the key has already."""
    values = flattened(settings.plain)
    together: dict[str, Setting] = {}
    for remedy in filter(None, remedies):
        together[remedy.key] = joined(values.get(remedy.key), remedy)
        values[remedy.key] = together[remedy.key].value
    return together


def check_run(settings: ParsedSettings, folder: RunFolder, parts: UserParts, progress: Progress) -> Checkup:
    """What a run with these settings would find, as far as it can be followed."""
    checkup = Checkup(has_noise=settings.config.adds_noise)
    try:
        spec = specify_run(settings, parts)
        with (
            lack_of_memory_named(spec.device, sharded=False),
            workers_stopped_afterwards(),
            ExitStack() as afterwards,
            generators_restored(spec.device),
            exact_gradients(),
        ):
            _through_the_stages(spec, folder, checkup, progress, afterwards)
    except Objected as error:
        checkup.stops.append(_stop_for(error.objection))
    except DptrainError as error:
        if not checkup.stops:  # It may only follow from an objection, at which a run would have stopped.
            checkup.stops.append(Stop(str(error)))
    checkup.stops = list({stop.message: stop for stop in checkup.stops}.values())
    return checkup


def _through_the_stages(
    spec: RunSpec, folder: RunFolder, checkup: Checkup, progress: Progress, afterwards: ExitStack
) -> None:
    config = spec.config
    ranks = Ranks()

    def note_and_go_on(findings: Iterable[Finding], faults: Collection[Fault]) -> None:
        checkup.findings = list(findings)
        checkup.stops += map(_stop_for, objections(checkup.findings, faults))

    folder.refuse_in_use()
    refuse_data_inside(folder, config)
    refuse_private_rows(config.compress, config.dataset)
    planning.check_parts(config)
    data = read_source(
        config, spec.objective, progress, spec.start, dataset=spec.parts.dataset, judge=note_and_go_on
    )
    plan, scope = forecast_for(spec, data)
    checkup.plan_lines = plan_facts(plan, plan.all_charges(), scope)
    _check_account(spec, plan, checkup)

    encoding = rehearse(config, data, spec.start, plan.size)
    rows = encode_rows(data, encoding, ranks)
    checkup.findings = rows.findings
    checkup.sizes = Sizes(
        scope.unit,
        training_units=rows.exact_units,
        training_rows=len(rows.train),
        test_rows=0 if rows.test is None else len(rows.test),
        classes=class_sizes(encoding, rows.train),
        groups=_group_sizes(encoding, rows.test),
    )

    agreed = AgreedPlan(
        Commitment(plan, encoding, spec.start.origin),
        start=0,
        stop=plan.steps,
        sampling_key=new_key(None, "no step is taken"),
        checkpoint_steps=0,
        checkpoint_names=[],
    )
    built = build_model(spec, agreed, ranks, afterwards)
    trainer = build_trainer(spec, agreed, rows, built, None, ranks, progress)
    checkup.findings = findings_before_training(spec, encoding, rows, built, trainer, resumed=False)
    engine = trainer.problem.engine_name
    checkup.plan_lines |= setup_lines(config, trainer.layout.size, engine, str(spec.device), ranks.count)
    if plan.covers_folder and plan.test_multiplier is not None:
        multiplier = plan.final_metrics_charge().multiplier
        checkup.test_noise_is_slight = _is_slight(multiplier, checkup.sizes)
        if not checkup.test_noise_is_slight:
            checkup.test_metrics = _test_metrics(trainer, multiplier)
    checkup.went_through = True


def _group_sizes(encoding: Encoding, test: Rows | None) -> dict[str, dict[str, int]]:
    """By column, the test rows in each group that has any."""
    if test is None or test.groups is None:
        return {}
    sizes = {}
    for grouping, places in zip(encoding.groups, test.groups.T, strict=True):
        counts = enumerate(places.bincount().tolist())
        sizes[grouping.column] = {grouping.names[place]: count for place, count in counts if count}
    return sizes


def _check_account(spec: RunSpec, plan: Plan, checkup: Checkup) -> None:
    """Read the account, if the run has one. Its lock is not needed, since its file is replaced whole."""
    try:
        terms = terms_of(spec.config, spec.objective)
        if terms is not None:
            book = book_under(terms)
            checkup.plan_lines["Account"] = f"about epsilon {shown_below(book.left)} is left before this run"
            refuse_plan_without_room(book, terms.path, plan)
    except DptrainError as error:
        checkup.stops.append(Stop(str(error)))


def _is_slight(multiplier: float, sizes: Sizes) -> bool:
    """Whether even the rarest class has so many test units that no metric need be tried."""
    rarest = min(sizes.classes.values(), default=sizes.training_units)
    on_the_test_side = rarest * sizes.test_rows / sizes.training_rows
    return on_the_test_side > _FAR_ABOVE_THE_NOISE * multiplier


def _test_metrics(trainer: Trainer, multiplier: float) -> Estimates:
    """The untrained model's exact metrics, with the intervals that the noise will give the trained one's."""
    return trainer.problem.noised_metrics(Rehearsal(multiplier, failure=0.0, margin=0.0))


def _stop_for(objection: Finding) -> Stop:
    return Stop(words(objection), objection.remedy())
