"""dptrain from Python: `check`, `run`, `steps` and `load`. Each imports torch only when it is called."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dptrain.errors import SettingError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from dptrain.config.parsed import ParsedSettings
    from dptrain.inference.trained import Trained
    from dptrain.training.from_python import Steps
    from dptrain.training.stages.specify_run import UserParts

Overrides = Iterable[str] | Mapping[str, Any] | str


def check(
    overrides: Overrides = (),
    model: "nn.Module | None" = None,
    dataset: Any = None,
    loss: "Callable[[nn.Module, Any], Tensor] | None" = None,
) -> dict[str, Any]:
    """What `dptrain check` shows, for the arguments of `run`. Nothing is spent, saved or changed.

    The result has `passed`, `stops`, `settings_to_add`, `passes_with_them`, `settings_to_consider`, `notes`,
    `columns` and `facts`. All of it is exact, and so is only for whoever may see the data.
    """
    from dptrain.config.overrides import as_words, with_replacements
    from dptrain.observer import no_progress
    from dptrain.training.checking import check_with_remedies
    from dptrain.training.stages.specify_run import UserParts

    parts = UserParts(model, dataset, loss)
    words = as_words(overrides)

    def compose(added: list[str]) -> "tuple[ParsedSettings, str]":
        return _settings(with_replacements(words, added), parts)

    return check_with_remedies(compose, parts, no_progress).as_json()


def run(
    overrides: Overrides = (),
    model: "nn.Module | None" = None,
    dataset: Any = None,
    loss: "Callable[[nn.Module, Any], Tensor] | None" = None,
    optimizer: "Callable[[list[nn.Parameter]], Any] | None" = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
) -> dict[str, Any]:
    """Do what the command does with these overrides, silently. Returns summary.json, plus `run_dir`.

    `model` is trained in place. `dataset` is a Dataset, or a (train, test) pair of them, whose items are
    tensors, or tuples or dicts of tensors and numbers. `loss(model, batch)` gets items stacked in their own
    structure, and returns one loss a row. `optimizer(parameters)` returns an optimizer, or one and a
    scheduler. `callback(metrics)` gets each line of metrics.jsonl, and ends the run by returning True.
    Bad input raises DptrainError, and a setting that does nothing gives a DptrainWarning. Under torchrun,
    ranks other than the first get an empty dict. A job that SLURM has requeued continues its own run.
    """
    from dptrain.findings.about_runs import RestartedInNewFolder
    from dptrain.models.lending import lent
    from dptrain.reports.python_warnings import WarningObserver
    from dptrain.runs.folder import RunFolder
    from dptrain.runs.new_run import is_restart_of, leads
    from dptrain.runs.restarts import restarts
    from dptrain.training.from_python import run_from_python
    from dptrain.training.stages.specify_run import UserParts

    parts = UserParts(model, dataset, loss, optimizer, callback)
    settings, place = _settings(overrides, parts)
    folder = RunFolder(Path(place).absolute())
    if restarts() and leads() and not folder.in_use:
        WarningObserver().note(RestartedInNewFolder())
    if not (is_restart_of(settings.plain, folder) and folder.summary.exists()):
        return run_from_python(settings, place, parts)
    finished = load(folder.path, model=model)
    if model is not None:  # the caller goes on to use it, so it gets the run's weights
        with lent(model):
            _ = finished.model
    if not leads():
        return {}
    return finished.summary | {"run_dir": str(folder.path)}


def steps(
    overrides: Overrides = (),
    model: "nn.Module | None" = None,
    dataset: Any = None,
    loss: "Callable[[nn.Module, Any], Tensor] | None" = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
) -> "Steps":
    """The private steps of a run, for a loop of your own. The arguments are those of `run`.

        for step in dptrain.steps(overrides, model=model, dataset=rows):
            optimizer.step()

    In each turn `.grad` holds that step's noised gradient, which has been charged for. However the loop is
    left, the run folder is finished. The result has a `len`, the `model`, and afterwards the `summary`.
    """
    from dptrain.training.from_python import Steps
    from dptrain.training.stages.specify_run import UserParts

    parts = UserParts(model, dataset, loss, callback=callback, own_loop=True)
    settings, place = _settings(overrides, parts)
    return Steps(settings, place, parts)


def load(
    run: str | Path, overrides: Overrides = (), model: "nn.Module | None" = None, support: Any = None
) -> "Trained":
    """A finished run, with its `.model`, its `.summary`, and `.predict(rows)`, which gives a DataFrame.

    `run` may also be a folder that `dptrain export` wrote. For a table or for texts, `rows` may be a
    DataFrame, and `predict` takes the command's flags as `keep`, `threshold`, `reasons` and `score`.
    `overrides` are those that `dptrain predict` takes. A run folder holds no code, so a `model` that was
    given from Python is passed again, and gets the run's weights. `support` is as `--support`.
    """
    from dptrain.config.composition import saved_settings
    from dptrain.config.overrides import as_words
    from dptrain.inference.trained import Trained
    from dptrain.reports.python_warnings import WarningObserver
    from dptrain.runs.folder import RunFolder

    _check_model(model)
    folder = RunFolder(run)
    settings = saved_settings(folder.settings(), as_words(overrides), reading=True)
    return Trained(folder, settings, WarningObserver(), support, model)


def _settings(overrides: Overrides, parts: "UserParts") -> "tuple[ParsedSettings, str]":
    """The settings and the run folder. Each part that is given selects the `custom` option of its group."""
    from dptrain.config.composition import composed
    from dptrain.config.idle_settings import idle_notes
    from dptrain.config.overrides import as_words, by_key
    from dptrain.config.parsed import ParsedSettings
    from dptrain.data.images.default_unit import with_default_unit
    from dptrain.reports.python_warnings import WarningObserver

    _check_model(parts.model)
    _check_function("loss", parts.loss)
    _check_function("optimizer", parts.optimizer, ", such as lambda parameters: torch.optim.Adam(parameters)")
    _check_function("callback", parts.callback)
    arguments = {"model": parts.model, "dataset": parts.dataset, "objective": parts.loss}
    given_groups = [group for group, value in arguments.items() if value is not None]
    own_optimizer = parts.own_loop or parts.optimizer is not None
    words = as_words(overrides)
    _refuse_second_choices(words, given_groups, own_optimizer)

    plain, place = composed([*words, *(f"{group}=custom" for group in given_groups)])
    if own_optimizer:  # It takes the place of whatever a dataset or an experiment suggests.
        plain["optimizer"] = {"kind": "custom", "target": None}
    settings = with_default_unit(ParsedSettings.of(plain))
    for finding in idle_notes(plain, by_key(words)):
        WarningObserver().note(finding)
    return settings, place


def _refuse_second_choices(words: list[str], given_groups: list[str], own_optimizer: bool) -> None:
    """Refuse an override that chooses what an argument has already chosen."""
    for word in words:
        key = word.lstrip("+").partition("=")[0]
        group = key.partition(".")[0]
        if word == f"{group}=custom":
            continue
        if group == "optimizer" and own_optimizer:
            raise SettingError(f"{word} does nothing, since the optimizer is your own")
        if key in given_groups:
            raise SettingError(f"{word} and an argument both choose the {group}: leave one out")


def _check_function(name: str, value: object, example: str = "") -> None:
    if value is not None and not callable(value):
        raise SettingError(f"{name} must be a function{example}, not {type(value).__name__}")


def _check_model(model: object) -> None:
    from torch import nn

    if model is not None and not isinstance(model, nn.Module):
        raise SettingError(f"model must be an nn.Module, not {type(model).__name__}")
