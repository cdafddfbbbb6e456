"""The words for findings about a run: its size, its start, its resuming and its end."""

from dptrain.findings import about_runs
from dptrain.findings.registry import saved_words, words
from dptrain.reports.formatting import shown
from dptrain.reports.phrases import plural


@words.register
@saved_words.register
def _saved_caveat(found: about_runs.SavedCaveat) -> str:
    return found.text


@words.register
@saved_words.register
def _starts_from_earlier_run(found: about_runs.StartsFromEarlierRun) -> str:
    if found.epsilon is None:
        return f"{found.setting} comes from a run that was NOT private."
    return f"{found.setting} comes from a run with epsilon {shown(found.epsilon)}, not counted here."


@words.register
def _starts_from_other_outputs(found: about_runs.StartsFromOtherOutputs) -> str:
    return "model.weights was trained on other classes or targets, or on these in another order."


@words.register
def _restarted_in_new_folder(found: about_runs.RestartedInNewFolder) -> str:
    return (
        "SLURM has started this job again, in a new folder. If it had begun this training, this is a second "
        "run, whose epsilon adds to the first one's. With a fixed folder, a job resumes instead."
    )


@words.register
def _resuming(found: about_runs.Resuming) -> str:
    return f"Resuming after step {found.after_step} with a fresh key."


@words.register
def _charged_steps_lost(found: about_runs.ChargedStepsLost) -> str:
    return f"{found.steps} steps were charged but are in no checkpoint; they stay charged."


@words.register
def _steps_cut_by_budget(found: about_runs.StepsCutByBudget) -> str:
    return f"The budget allows {found.allowed} of the {found.planned} planned steps."


@words.register
def _size_not_checked(found: about_runs.SizeNotChecked) -> str:
    advice = "so check that this is the data that it started with"
    if found.declared is None:
        return f"The run saved no exact count, {advice}"
    return f"{_both_sizes(found.counted, found.unit, found.declared)}. The run saved no count, {advice}"


@words.register
def _size_far_from_declared(found: about_runs.SizeFarFromDeclared) -> str:
    sizes = _both_sizes(found.counted, found.unit, found.declared)
    return f"{sizes}, so batches are far from their planned size"


def _both_sizes(counted: int, unit: str, declared: int) -> str:
    return f"the data has {counted:,} training {plural(unit)}, and dataset.size is {declared:,}"


@words.register
def _sharding_one_rank(found: about_runs.ShardingOneRank) -> str:
    return "train.shard does nothing with one rank."


@words.register
def _sharding_saves_less(found: about_runs.ShardingSavesLess) -> str:
    cause = "This clipping, noise or compression" if found.engine is None else f"The {found.engine} engine"
    return f"{cause} needs each unit's gradient whole, so train.shard saves less memory than it could."


@words.register
def _diverged(found: about_runs.Diverged) -> str:
    return "Training diverged: some weights are not finite. Lower optimizer.lr."
