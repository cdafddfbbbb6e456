"""The last stage, on the leader alone: tell the user what was found and planned, and begin the record."""

from collections.abc import Iterator

from dptrain.config import Config
from dptrain.config.loading import flattened
from dptrain.data.encoding import Encoding
from dptrain.findings import Finding, PublicRemark, to_show
from dptrain.findings.about_runs import (
    ChargedStepsLost,
    Resuming,
    ShardingOneRank,
    ShardingSavesLess,
    SizeFarFromDeclared,
    SizeNotChecked,
    StepsCutByBudget,
)
from dptrain.observer import Observer
from dptrain.privacy.charge import Charge
from dptrain.privacy.noise import device_notes
from dptrain.releases.final_releases import has_ended
from dptrain.releases.spending import Spending
from dptrain.reports.facts import Scope, plan_facts
from dptrain.reports.setup_lines import setup_lines
from dptrain.reports.wording import words
from dptrain.runs.commitment import SEARCH, save_caveats
from dptrain.training.recorder import FolderRecorder, SettledFields
from dptrain.training.sharded_trainer import ShardedTrainer
from dptrain.training.stages.agree_on_plan import AgreedPlan
from dptrain.training.stages.build_trainer import BuiltModel, needs_whole_gradients
from dptrain.training.stages.read_data import EncodedRows
from dptrain.training.stages.specify_run import RunSpec
from dptrain.training.trainer import Trainer
from dptrain.training.worth import worth_findings


def begin_record(
    spec: RunSpec,
    agreed: AgreedPlan,
    rows: EncodedRows,
    built: BuiltModel,
    trainer: Trainer,
    spending: Spending,
    charges: list[Charge],
    observer: Observer,
) -> FolderRecorder:
    """Show every finding and the plan, and save only what may be saved. `charges` are the whole run's."""
    config = spec.config
    commitment = agreed.commitment
    unit = spec.objective.unit(config.dataset)
    # A search saves its best run as one that is then resumed, and the user need not hear of that.
    resumed = commitment.saved and SEARCH not in spending.ledger.releases

    about_start = spec.start.findings(commitment.encoding)
    about_model = [*built.prepared.findings, *trainer.problem.findings]
    findings = findings_before_training(spec, commitment.encoding, rows, built, trainer, resumed)
    if not has_ended(spending.ledger):
        findings.extend(_resume_findings(agreed))

    # Which caveats the rows give is an exact fact about them, so a covered folder saves none of those.
    caveats = save_caveats(spending.folder, about_start if commitment.plan.covers_folder else findings)
    earlier_runs = commitment.origin.get("earlier_runs", [])
    scope = Scope.of(flattened(spec.settings.plain), unit, earlier_runs, caveats, rows.held_out_share)

    for finding in to_show(findings):
        observer.note(finding)
    engine = trainer.problem.engine_name
    lines = plan_facts(commitment.plan, charges, scope)
    lines |= setup_lines(config, trainer.layout.size, engine, str(trainer.layout.device), trainer.ranks.count)
    observer.planned(lines, private=not scope.why_not_private(commitment.plan.epsilon(charges)))

    settled = SettledFields(
        engine=engine,
        replaced_layers=built.prepared.replaced_layers,
        earlier_runs=earlier_runs,
        search=commitment.origin.get(SEARCH),
        notes=[words(finding) for finding in about_model if isinstance(finding, PublicRemark)],
    )
    return FolderRecorder(trainer, config, spending, scope, settled, observer, spec.parts.callback)


def findings_before_training(
    spec: RunSpec, encoding: Encoding, rows: EncodedRows, built: BuiltModel, trainer: Trainer, resumed: bool
) -> list[Finding]:
    """All that was found about the data, the model and the machine."""
    config = spec.config
    unit = spec.objective.unit(config.dataset)
    findings = [
        *rows.findings,
        *built.prepared.findings,
        *trainer.problem.findings,
        *trainer.problem.console_findings,
        *spec.start.findings(encoding),
        *device_notes(spec.device),
        *_sharding_findings(config, trainer),
        *_size_findings(config, rows.exact_units, unit, resumed),
    ]
    if not resumed:
        findings += worth_findings(spec, encoding, rows.train, trainer.plan)
    return findings


def _sharding_findings(config: Config, trainer: Trainer) -> Iterator[Finding]:
    if not config.train.shard:
        return
    if not isinstance(trainer, ShardedTrainer):
        yield ShardingOneRank()
    elif needs_whole_gradients(config, trainer.plan):
        yield ShardingSavesLess(engine=None)
    elif trainer.problem.engine_name != "fast":
        yield ShardingSavesLess(trainer.problem.engine_name)


def _resume_findings(agreed: AgreedPlan) -> Iterator[Finding]:
    if agreed.start > 0:
        yield Resuming(agreed.start)
    if agreed.start > agreed.checkpoint_steps:
        yield ChargedStepsLost(agreed.start - agreed.checkpoint_steps)
    if agreed.stop < agreed.commitment.plan.steps:
        yield StepsCutByBudget(agreed.stop, agreed.commitment.plan.steps)


def _size_findings(config: Config, exact_units: int, unit: str, resumed: bool) -> Iterator[Finding]:
    """With dataset.size or a noised count, the folder has no exact count to hold the data against."""
    declared = config.dataset.size
    if resumed:
        if declared is not None or config.covers_folder:
            yield SizeNotChecked(exact_units, unit, declared)
    elif declared is not None and not declared / 2 <= exact_units <= 2 * declared:
        yield SizeFarFromDeclared(exact_units, unit, declared)
