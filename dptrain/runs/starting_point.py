"""The weights that a run starts from, and the guarantee that they came with."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dptrain.config import Config
from dptrain.config.loading import parse
from dptrain.data.encoding import Encoding
from dptrain.errors import DptrainError, brief
from dptrain.findings import Finding
from dptrain.findings.about_runs import StartsFromEarlierRun, StartsFromOtherOutputs
from dptrain.models.checksums import checksum
from dptrain.models.preparation import Weights
from dptrain.objectives import build_objective
from dptrain.runs.folder import RunFolder, read_record
from dptrain.runs.saved_model import read_encoding, saved_weights
from dptrain.runs.tensor_files import read_tensors


@dataclass(frozen=True)
class StartingPoint:
    """It is empty without model.weights, unless model.name is an export."""

    weights: Weights | None = None
    encoding: Encoding | None = None  # of the run that the weights are from, if it read the same kind of data
    origin: dict[str, Any] = field(default_factory=dict)  # for plan.json

    def findings(self, encoding: Encoding) -> list[Finding]:
        """What the user should hear about these weights, for a run with that encoding."""
        findings: list[Finding] = []
        if self.origin.get("earlier_runs"):
            latest = self.origin["earlier_runs"][0]
            setting = "model.weights" if self.weights else "model.name"
            findings.append(StartsFromEarlierRun(setting, latest["epsilon"] if latest["private"] else None))
        if self.encoding is not None and self.encoding.outputs != encoding.outputs:
            findings.append(StartsFromOtherOutputs())
        return findings


class _DataAndUnits(NamedTuple):
    """Texts that are equal for runs on the same data, and for runs on the same units."""

    data: str | None  # None for data that was given from Python
    units: str


def starting_point(config: Config) -> StartingPoint:
    """What model.weights names, and any exported language model that model.name names."""
    start = _named_weights(config)
    name = config.model.name
    if name is None or not RunFolder(name).is_export:
        return start
    known = start.origin.get("earlier_runs", [])
    behind_base = _runs_behind(RunFolder(name), config)
    if any(run["folder"] == behind_base[0]["folder"] for run in known):
        return start
    return replace(start, origin=start.origin | {"earlier_runs": known + behind_base})


def _named_weights(config: Config) -> StartingPoint:
    """What model.weights names: a finished run, an export, the weights in one, or any file of weights."""
    if config.model.weights is None:
        return StartingPoint()
    path = Path(config.model.weights)
    folder = RunFolder(path if path.is_dir() else path.resolve().parent)
    is_model_of_a_run = path.resolve() == folder.model and folder.summary.exists()
    if not path.is_dir() and not is_model_of_a_run:
        weights = Weights(_read_file(path), [], f"model.weights={path}")
        return StartingPoint(weights, None, {"weights_crc32": checksum(weights.tensors)})
    if not (folder.summary.exists() and folder.model.exists()):
        raise DptrainError(
            f"model.weights={path} is not a finished run; dptrain resume finishes a stopped one"
        )

    weights = saved_weights(folder)
    same_kind = folder.settings()["dataset"]["kind"] == config.dataset.kind
    origin = {"earlier_runs": _runs_behind(folder, config), "weights_crc32": checksum(weights.tensors)}
    return StartingPoint(weights, read_encoding(folder) if same_kind else None, origin)


def _runs_behind(folder: RunFolder, config: Config) -> list[dict[str, Any]]:
    """The guarantees of a finished run and of those before it, as a run with `config` sees them."""
    summary = read_record(folder.summary)
    theirs = _data_and_units(parse(folder.settings()))
    ours = _data_and_units(config)
    latest = {key: summary[key] for key in ("private", "delta", "unit", "adjacency")}
    latest |= {"folder": str(folder.path), "epsilon": summary["epsilon"], **theirs._asdict()}
    latest["scope"] = summary["scope"]
    runs = [latest]
    for run in folder.earlier_runs():
        # An export does not name its earlier runs' data, and says only whether their units were its own.
        runs.append({"data": None, "units": theirs.units if run["same_units"] else None} | run)
    for run in runs:
        run["same_data"] = ours.data is not None and run["data"] == ours.data
        run["same_units"] = run["units"] == ours.units
    return runs


def _data_and_units(config: Config) -> _DataAndUnits:
    dataset = config.dataset
    data = dataset.path or dataset.target
    if data is None and dataset.kind != "custom":
        data = dataset.kind  # a benchmark
    return _DataAndUnits(data, repr(build_objective(config.objective).unit_identity(dataset)))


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
