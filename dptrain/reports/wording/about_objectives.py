"""The words for findings about objectives: losses, targets and tasks."""

from dptrain.findings.about_objectives import (
    ClassesTooSmall,
    Expected,
    ExtrapolatedRisks,
    FinalActivation,
    HeadStartsAtZero,
    LossMixesRows,
    RandomTestTasks,
    TakesPersonsId,
    TasksCut,
    TasksNotVectorised,
    UnitsFail,
    UnusedInputs,
    ZeroGradients,
)
from dptrain.findings.registry import words

_MOST_LISTED = 5


@words.register
def _final_activation(finding: FinalActivation) -> str:
    name = finding.activation
    if finding.expected is Expected.SCALED_TARGETS:
        return f"The targets are centred on 0 and scaled, so leave out the model's final {name}."
    if finding.expected is Expected.LOG_HAZARD_RATIO:
        return f"The output is a log hazard ratio, so leave out the model's final {name}."
    returned = "probabilities" if name in ("softmax", "sigmoid") else "bounded values"
    return f"The model returns {returned}. The loss takes logits, so leave out its final {name}."


@words.register
def _unused_inputs(finding: UnusedInputs) -> str:
    return f"Left out, as the model's forward does not take them: {', '.join(finding.names)}."


@words.register
def _takes_persons_id(finding: TakesPersonsId) -> str:
    return (
        "The model takes the id of dataset.user as an input. What it learns of one id comes from one "
        "person, so the noise hides it, and held-out people have ids that it has never seen."
    )


@words.register
def _loss_mixes_rows(finding: LossMixesRows) -> str:
    return "The loss lets the rows of a batch affect each other, so it is given one row at a time."


@words.register
def _zero_gradients(finding: ZeroGradients) -> str:
    return (
        "the run will spend its budget and learn nothing, as the gradient of every unit tried is zero: "
        "the loss may be constant, or no trainable weight may affect it"
    )


@words.register
def _units_fail(finding: UnitsFail) -> str:
    return f"the run would spend its budget and learn nothing: {words(finding.failures)}"


@words.register
def _extrapolated_risks(finding: ExtrapolatedRisks) -> str:
    times = ", ".join(f"{time:.12g}" for time in finding.times)
    return (
        f"The risk by {times} is an extrapolation: follow-up ends at about {finding.end:.12g}, and the "
        "hazard is taken to stay as it was last. objective.times is in the unit of dataset.time."
    )


@words.register
def _head_starts_at_zero(finding: HeadStartsAtZero) -> str:
    return "the last layer starts each task at zero (objective.head)"


@words.register
def _tasks_not_vectorised(finding: TasksNotVectorised) -> str:
    return f"tasks run one at a time, as the model cannot be vectorised ({finding.error})"


@words.register
def _random_test_tasks(finding: RandomTestTasks) -> str:
    return "the test rows have no ids, so each test task is a random draw of them, not a person"


@words.register
def _classes_too_small(finding: ClassesTooSmall) -> str:
    return f"{finding.count:,} {finding.side} classes have under {finding.rows_needed} rows, and are left out"


@words.register
def _tasks_cut(finding: TasksCut) -> str:
    held_out = ", ".join(finding.held_out[:_MOST_LISTED]) or "none"
    if len(finding.held_out) > _MOST_LISTED:
        held_out += f" and {len(finding.held_out) - _MOST_LISTED:,} more"
    return (
        f"{finding.tasks:,} {finding.ways}-way {finding.shots}-shot training tasks from "
        f"{finding.classes:,} classes; held-out classes: {held_out}"
    )
