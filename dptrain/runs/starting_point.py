"""The weights that a run starts from, and the guarantee that they came with."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dptrain.config.loading import Settings, parse
from dptrain.data.caveats import Caveat
from dptrain.data.encoding import Encoding
from dptrain.errors import DptrainError, brief
from dptrain.models.checksums import checksum
from dptrain.models.preparation import Weights
from dptrain.objectives import build_objective
from dptrain.reports.formatting import shown
from dptrain.runs.checkpoint import read_tensors
from dptrain.runs.folder import RunFolder, read_record
from dptrain.runs.saved_model import read_encoding, saved_weights


@dataclass(frozen=True)
class StartingPoint:
    """It is empty without model.weights, unless model.name is an export."""

    weights: Weights | None = None
    encoding: Encoding | None = None  # of the run that the weights are from, if it read the same kind of data
    origin: dict[str, Any] = field(default_factory=dict)  # for plan.json

    def findings(self, encoding: Encoding) -> list[str]:
        """What the user should hear about these weights, for a run with that encoding."""
        key = "model.weights" if self.weights else "model.name"
        findings: list[str] = [
            Caveat(f"{key} comes from a run with epsilon {shown(run['epsilon'])}, not counted here.")
            if run["private"]
            else Caveat(f"{key} comes from a run that was NOT private.")
            for run in self.origin.get("earlier_runs", [])[:1]
        ]
        if self.encoding is not None and self.encoding.outputs != encoding.outputs:
            findings.append(
                "model.weights was trained on other classes or targets, or on these in another order."
            )
        return findings


def starting_point(settings: Settings) -> StartingPoint:
    """What model.weights names, and any exported language model that model.name names."""
    start, name = _named_weights(settings), settings["model"].get("name")
    if name is None or not RunFolder(name).is_export:
        return start
    known = start.origin.get("earlier_runs", [])
    base = _runs_behind(RunFolder(name), settings)
    counted = any(run["folder"] == base[0]["folder"] for run in known)
    return start if counted else replace(start, origin=start.origin | {"earlier_runs": known + base})


def _named_weights(settings: Settings) -> StartingPoint:
    """What model.weights names: a finished run, an export, the weights in one, or any file of weights."""
    if settings["model"].get("weights") is None:
        return StartingPoint()
    path = Path(settings["model"]["weights"])
    folder = RunFolder(path if path.is_dir() else path.resolve().parent)
    if not path.is_dir() and not (path.resolve() == folder.model and folder.summary.exists()):
        weights = Weights(_read_file(path), [], f"model.weights={path}")
        return StartingPoint(weights, None, {"weights_crc32": checksum(weights.tensors)})
    if not (folder.summary.exists() and folder.model.exists()):
        raise DptrainError(
            f"model.weights={path} is not a finished run; dptrain resume finishes a stopped one"
        )

    weights = saved_weights(folder)
    same_kind = folder.settings()["dataset"]["kind"] == settings["dataset"]["kind"]
    origin = {"earlier_runs": _runs_behind(folder, settings), "weights_crc32": checksum(weights.tensors)}
    return StartingPoint(weights, read_encoding(folder) if same_kind else None, origin)


def _runs_behind(folder: RunFolder, settings: Settings) -> list[dict[str, Any]]:
    """The guarantees of a finished run and of those before it, as a run with `settings` sees them."""
    summary = read_record(folder.summary)
    theirs, ours = _data_and_units(folder.settings()), _data_and_units(settings)
    latest = {key: summary[key] for key in ("private", "delta", "unit", "adjacency")}
    latest |= {"folder": str(folder.path), "epsilon": summary["epsilon"], **theirs}
    latest["scope"] = summary["scope"]
    # An export does not name its earlier runs' data, and says only whether their units were its own.
    earlier = [
        {"data": None, "units": theirs["units"] if run["same_units"] else None} | run
        for run in folder.earlier_runs()
    ]
    return [
        run
        | {
            "same_data": ours["data"] is not None and run["data"] == ours["data"],
            "same_units": run["units"] == ours["units"],
        }
        for run in (latest, *earlier)
    ]


def _data_and_units(settings: Settings) -> dict[str, str | None]:
    """Texts that are equal for runs on the same data, and on the same units. Data from Python has none."""
    config = parse(settings)
    dataset = config.dataset
    place = dataset.path or dataset.target
    data = None if dataset.kind == "custom" and place is None else place or dataset.kind
    return {"data": data, "units": repr(build_objective(config.objective).unit_identity(dataset))}


def _read_file(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise DptrainError(f"model.weights: no such file or folder: {path}")
    if path.suffix == ".safetensors":
        return read_tensors(path)[0]
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)  # which runs no code from the file
    except Exception as error:  # a damaged file can raise nearly anything
        raise DptrainError(f"model.weights={path} is not a saved state_dict ({brief(error)})") from error
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise DptrainError(f"model.weights={path} must hold a state_dict alone: names and their tensors")
    return state
