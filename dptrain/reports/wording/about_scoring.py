"""The words for findings about the use of a finished model."""

from functools import singledispatch

from dptrain.findings.about_cells import AmbiguousCells, MixedUnits, PointsBesideCommas, UnreadableCells
from dptrain.findings.about_readings import ReadByRule
from dptrain.findings.about_scoring import (
    AdapterNamesFolder,
    CellsRefused,
    ContradictedCells,
    EarlierTraining,
    EffectsFromRows,
    EffectsOfUnprotectedRun,
    EmptyPrompt,
    FarValues,
    FewerColumnsThanReasons,
    KeptCellsNotCovered,
    KeptColumnRenamed,
    MisfitCells,
    NoOnnxFile,
    NoRowScored,
    OnnxObstacle,
    OutputNotFinite,
    PromptsFromOwnData,
    ReasonsNotCovered,
    RefusedCell,
    RoughEffects,
    RowsLeftOut,
    RowsNotScored,
    RowsWithoutPrediction,
    ScoresLeftOut,
    TextsOfUnprotectedRun,
    ThresholdRule,
    UnfinishedTexts,
    UnknownCategories,
    UnknownUsualValues,
    UnnamedCategories,
    WeightsNotFinite,
)
from dptrain.findings.registry import words
from dptrain.reports.wording.about_cells import SPELLING_QUESTIONS, SPELLING_SETTINGS, first_cell
from dptrain.user_text import quoted

_OWN_DATA = "the scored people's own data, and epsilon does not cover them"
_EXPLAIN_WITH_ROWS = "dptrain explain RUN INPUT -o FILE.html"
_MOST_COLUMNS_NAMED = 5

# The model card says these too.
ONNX_OBSTACLES = {
    OnnxObstacle.ADAPTS_FIRST: "this model is first adapted to labelled rows, which takes dptrain",
    OnnxObstacle.TEXT_INPUTS: (
        "texts become inputs by a tokenizer or by hashed n-grams, which ONNX does not have"
    ),
    OnnxObstacle.NO_FIXED_SHAPE: "a row of this dataset is not one array of a fixed shape",
    OnnxObstacle.NOT_BUILT: "the model could not be built where it was exported",
    OnnxObstacle.NOT_CONVERTED: "torch could not convert this model to ONNX",
    OnnxObstacle.OTHER_SCORES: "the converted model gave other scores than the model itself",
    OnnxObstacle.NOT_RUN: "onnxruntime could not run the converted model",
}


@singledispatch
def fault_of_cell(remark: object) -> str | None:
    """What is wrong with each cell that a remark is about, in words that follow the cell and its column."""
    return None


@fault_of_cell.register
def _unreadable_cell(remark: UnreadableCells) -> str:
    if remark.unit:
        return f"is not a number in {remark.unit}: correct or convert it"
    return f"is not a {remark.kind}"


@fault_of_cell.register
def _ambiguous_cell(remark: AmbiguousCells) -> str:
    return SPELLING_QUESTIONS[remark.kind]


@fault_of_cell.register
def _point_beside_commas(remark: PointsBesideCommas) -> str:
    return "could have a decimal or a thousands mark: store it as a number, or set dataset.decimal=point"


@fault_of_cell.register
def _cell_in_another_unit(remark: MixedUnits) -> str:
    return f"has another unit than most, which have {remark.usual or 'none'}"


@fault_of_cell.register
def _contradicted_cell(remark: ContradictedCells) -> str:
    setting = SPELLING_SETTINGS[remark.kind]
    return f"can be read in two ways, and {quoted(remark.contradiction)} there does not fit {setting}"


@fault_of_cell.register
def _doubtful_cell(remark: ReadByRule) -> str:
    return remark.meaning


@fault_of_cell.register
def _misfit_cell(remark: MisfitCells) -> str:
    return remark.rule


@words.register
def _contradicted_or_misfit_cells(finding: ContradictedCells | MisfitCells) -> str:
    return _refused(finding)


@words.register
def _cells_refused(finding: CellsRefused) -> str:
    return f"No score: {_refused(finding.remark)}"


@words.register
def _refused_cell(finding: RefusedCell) -> str:
    fault = fault_of_cell(finding.remark) or "cannot be read as in training"
    return f"{quoted(finding.text)} in {finding.title} {fault}"


@words.register
def _output_not_finite(finding: OutputNotFinite) -> str:
    return "the model's output is not finite"


@words.register
def _no_row_scored(finding: NoRowScored) -> str:
    return f"No row can be scored: {_refused(finding.first)}"


@words.register
def _rows_not_scored(finding: RowsNotScored) -> str:
    return (
        f"{finding.rows:,} of {finding.total:,} rows have no score, and the column {finding.column} says why"
    )


@words.register
def _rows_left_out(finding: RowsLeftOut) -> str:
    return f"{finding.rows:,} of {finding.total:,} rows are left out, so the result is of the others alone"


@words.register
def _far_values(finding: FarValues) -> str:
    cells = finding.cells
    return (
        f"{first_cell(cells)} is far from the values of training "
        f"({cells.count:,} in all), and is scored as the most extreme that the model knows: check its unit"
    )


@words.register
def _unknown_categories(finding: UnknownCategories) -> str:
    cells = finding.cells
    return (
        f"{first_cell(cells)} is scored as a rare category "
        f"({cells.count:,} in all), since the model knows only {', '.join(map(quoted, finding.known))}"
    )


@words.register
def _threshold_rule(rule: ThresholdRule) -> str:
    cuts = dict(rule.cuts)
    distinct_cuts = set(cuts.values())
    if not rule.exclusive and len(cuts) == len(rule.names) and len(distinct_cuts) == 1:
        return f"prediction lists each label whose probability is at least {distinct_cuts.pop():g}"
    conditions = " or ".join(
        f"{quoted(name)} where its probability is at least {cut:g}" for name, cut in rule.cuts
    )
    if not rule.exclusive:
        return f"prediction lists {conditions}, and any other label that is likelier than not"
    if len(rule.names) == 2:
        (other,) = (name for name in rule.names if name not in cuts)
        return f"prediction is {conditions}, and else {quoted(other)}; --threshold CLASS=T chooses the class"
    return f"prediction is {conditions}, and else the likeliest other class"


@words.register
def _fewer_columns_than_reasons(finding: FewerColumnsThanReasons) -> str:
    return f"the run has {finding.columns} input column(s), so a row has no more reasons than that"


@words.register
def _reasons_not_covered(finding: ReasonsNotCovered) -> str:
    return f"reasons are {_OWN_DATA}"


@words.register
def _kept_cells_not_covered(finding: KeptCellsNotCovered) -> str:
    return f"kept cells are {_OWN_DATA}"


@words.register
def _kept_column_renamed(finding: KeptColumnRenamed) -> str:
    return f"the kept column {quoted(finding.name)} is written as {quoted(finding.written_as)}"


@words.register
def _rows_without_prediction(finding: RowsWithoutPrediction) -> str:
    return f"{finding.rows} rows have no prediction: the model's output for them is not finite"


@words.register
def _effects_of_unprotected_run(finding: EffectsOfUnprotectedRun) -> str:
    return "NOT covered by epsilon: the run is not private."


@words.register
def _effects_from_rows(finding: EffectsFromRows) -> str:
    return (
        "NOT covered by epsilon: this was made from rows that you gave, and shows their category names "
        "and values without noise. Share it only with those who may see those rows."
    )


@words.register
def _rough_effects(finding: RoughEffects) -> str:
    return (
        f"The run saved too little about the values of {_listed(finding.columns)} to tell an effect from "
        "noise. Unnamed categories are ranked by what stands out from that noise."
    )


@words.register
def _unnamed_categories(finding: UnnamedCategories) -> str:
    return (
        f"The run saved no category name for {_listed(finding.columns)}: a name is saved only if it is "
        f"declared in dataset.categories, or passes a private selection. {_EXPLAIN_WITH_ROWS} takes the "
        "names from INPUT."
    )


@words.register
def _unknown_usual_values(finding: UnknownUsualValues) -> str:
    return (
        f"The budget showed no scale for {_listed(finding.columns)}, so the usual values are unknown. "
        f"dataset.bounds declares them, and {_EXPLAIN_WITH_ROWS} takes them from INPUT."
    )


@words.register
def _scores_left_out(finding: ScoresLeftOut) -> str:
    return f"The run has {finding.scores} more score(s): dptrain explain --score shows one."


@words.register
def _empty_prompt(finding: EmptyPrompt) -> str:
    return (
        "this run learned completions and not their prompts, so these are completions of an empty "
        "prompt. For a synthetic corpus, train on whole texts"
    )


@words.register
def _unfinished_texts(finding: UnfinishedTexts) -> str:
    return (
        f"{finding.texts:,} text(s) had not ended at --max-new-tokens {finding.max_new_tokens}, or at the "
        "most that the model reads, and are cut there"
    )


@words.register
def _texts_of_unprotected_run(finding: TextsOfUnprotectedRun) -> str:
    return "The run is NOT private, so these texts may repeat its training data."


@words.register
def _prompts_from_own_data(finding: PromptsFromOwnData) -> str:
    return "The prompts are the run's own data, so these texts are NOT private."


@words.register
def _earlier_training(finding: EarlierTraining) -> str:
    if finding.private:
        return "It started from the weights of earlier training, whose epsilon is not counted here."
    return "It started from the weights of earlier training, NOT private."


@words.register
def _weights_not_finite(finding: WeightsNotFinite) -> str:
    return "some of the run's weights are not finite, as after training that diverged"


@words.register
def _adapter_names_folder(finding: AdapterNamesFolder) -> str:
    return f"the adapter needs its base model, and names its folder: {finding.folder}"


@words.register
def _no_onnx_file(finding: NoOnnxFile) -> str:
    text = f"there is no model.onnx: {ONNX_OBSTACLES[finding.obstacle]}"
    if finding.error:
        text += f" ({finding.error})"
    return text


def _refused(remark: object) -> str:
    """The first cell that a remark is about, and what is wrong. Other remarks have their own words."""
    fault = fault_of_cell(remark)
    cells = getattr(remark, "cells", None)
    if fault is None or cells is None:
        return words(remark)
    return f"{first_cell(cells)} {fault} ({cells.count:,} in all)"


def _listed(columns: tuple[str, ...]) -> str:
    text = ", ".join(columns[:_MOST_COLUMNS_NAMED])
    if len(columns) > _MOST_COLUMNS_NAMED:
        text += f" and {len(columns) - _MOST_COLUMNS_NAMED:,} more"
    return text
