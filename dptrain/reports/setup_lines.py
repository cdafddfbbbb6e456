"""Labelled lines for the console's plan: the model and device of a run, and the cost of a search."""

from dptrain.config import Config
from dptrain.reports.formatting import shown


def setup_lines(
    config: Config, trainable_weights: int, engine: str, device: str, ranks: int
) -> dict[str, str]:
    """What is trained, and on what."""
    hardware = f"{device}, {config.device.precision}"
    if ranks > 1 and config.train.shard:
        hardware += f", sharded over {ranks} ranks"
    elif ranks > 1:
        hardware += f", {ranks} ranks"
    return {
        "Model": f"{config.model.kind}, {trainable_weights:,} trainable weights, {engine} engine",
        "Device": hardware,
    }


def search_lines(
    candidates: int, mean_runs: float, epsilon: float, delta: float, epsilon_of_one_run: float
) -> dict[str, str]:
    """What `dptrain tune` is about to do, and what that costs."""
    return {
        "Search": f"a secret number of runs, {mean_runs:g} on average, among {candidates} candidates",
        "Search's privacy": f"epsilon {shown(epsilon)} at delta {delta:g} in all, where one run alone would "
        f"have {shown(epsilon_of_one_run)}",
        "Progress": "none is shown, since the number of runs must stay secret",
    }
