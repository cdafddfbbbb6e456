"""dptrain from Python: `run`, `steps` and `load`. Each imports torch only when it is called."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dptrain.errors import SettingError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from dptrain.config.loading import Settings
    from dptrain.inference.trained import Trained
    from dptrain.training.from_python import Steps
    from dptrain.training.job import UserParts

Overrides = Iterable[str] | Mapping[str, Any] | str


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
    Bad input raises DptrainError, and a setting that does nothing gives a UserWarning. Under torchrun, ranks
    other than the first get an empty dict. A job that SLURM has requeued continues its own run.
    """
    from dptrain.models.lending import lent
    from dptrain.reports.python_warnings import WarningObserver
    from dptrain.runs.folder import RunFolder, is_restart_of, leads
    from dptrain.runs.restarts import STARTS_AGAIN, restarts
    from dptrain.training.from_python import run_from_python
    from dptrain.training.job import UserParts

    parts = UserParts(model, dataset, loss, optimizer, callback)
    settings, place = _settings(overrides, parts)
    folder = RunFolder(Path(place).absolute())
    if restarts() and leads() and not folder.in_use:
        WarningObserver().note(STARTS_AGAIN)
    if not (is_restart_of(settings, folder) and folder.summary.exists()):
        return run_from_python(settings, place, parts)
    finished = load(folder.path, model=model)
    if model is not None:  # the caller goes on to use it, so it gets the run's weights
        with lent(model):
            _ = finished.model
    return finished.summary | {"run_dir": str(folder.path)} if leads() else {}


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
    from dptrain.training.job import UserParts

    parts = UserParts(model, dataset, loss, callback=callback, own_loop=True)
    return Steps(*_settings(overrides, parts), parts)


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


def _settings(overrides: Overrides, parts: "UserParts") -> "tuple[Settings, str]":
    """The settings and the run folder. Each part that is given selects the `custom` option of its group."""
    from dptrain.config.composition import composed
    from dptrain.config.idle_settings import idle_notes
    from dptrain.config.loading import parse
    from dptrain.config.overrides import as_words, by_key
    from dptrain.reports.python_warnings import WarningObserver

    _check_model(parts.model)
    for name in ("loss", "optimizer", "callback"):
        value = getattr(parts, name)
        if value is not None and not callable(value):
            example = ", such as lambda parameters: torch.optim.Adam(parameters)" * (name == "optimizer")
            raise SettingError(f"{name} must be a function{example}, not {type(value).__name__}")
    arguments = {
        "model": parts.model,
        "dataset": parts.dataset,
        "objective": parts.loss,
        "optimizer": parts.optimizer,
    }
    given = [group for group, value in arguments.items() if value is not None]
    words = as_words(overrides)
    for word in words:
        key = word.lstrip("+").partition("=")[0]
        group = key.partition(".")[0]
        if word == f"{group}=custom":
            continue
        if group == "optimizer" and (parts.own_loop or "optimizer" in given):
            raise SettingError(f"{word} does nothing, since the optimizer is your own")
        if key in given:
            raise SettingError(f"{word} and an argument both choose the {group}: leave one out")
    settings, place = composed([*words, *(f"{group}=custom" for group in given if group != "optimizer")])
    if parts.own_loop or "optimizer" in given:  # in place of whatever a dataset or an experiment suggests
        settings["optimizer"] = {"kind": "custom", "target": None}
    parse(settings)
    for note in idle_notes(settings, by_key(words)):
        WarningObserver().note(note)
    return settings, place


def _check_model(model: object) -> None:
    from torch import nn

    if model is not None and not isinstance(model, nn.Module):
        raise SettingError(f"model must be an nn.Module, not {type(model).__name__}")
