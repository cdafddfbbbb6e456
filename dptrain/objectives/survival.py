"""objective=survival: the time to an event, by proportional hazards with a loss of each row alone.

The model's one output is a row's log hazard ratio. The baseline hazard is not trained: it is constant within
each of a few intervals, and comes from a noised life table. So no loss needs a risk set of other rows.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.config import fields
from dptrain.data.baseline import BASELINE, Baseline
from dptrain.data.encoding import Encoding, required
from dptrain.data.labels import Labels, Outputs
from dptrain.data.rows import TARGET, Batch
from dptrain.errors import DptrainError, SettingError
from dptrain.metrics import noised_estimates, survival_metrics
from dptrain.metrics.calibration.hazards import fitted_calibration
from dptrain.metrics.common import Metrics, finite
from dptrain.metrics.noised_estimates import Estimates, ratio
from dptrain.metrics.row_results import RowResults
from dptrain.models.network import Network
from dptrain.objectives.objective import Conflict, Prediction
from dptrain.objectives.shared.activations import final_activation
from dptrain.objectives.shared.recalibrated import Recalibrated
from dptrain.privacy.tally import Tally
from dptrain.tables.material_loss import is_material
from dptrain.user_text import fold, quoted

_CODES = dict.fromkeys(("1", "true", "yes", "y", "t"), 1.0) | dict.fromkeys(
    ("0", "false", "no", "n", "f"), 0.0
)
_LARGEST_LOG = 20.0  # past this log hazard ratio the loss grows linearly, so that it stays finite
_LONGEST = 1e24  # a time that float32 holds with room to spare
_OUTPUT = "log_hazard_ratio"
_NEEDS_A_TABLE = (
    "objective=survival needs dataset=table, with the event in dataset.label and dataset.time=COLUMN"
)


@dataclass
class Survival(Recalibrated):
    """A row's target is its event (1, or 0 if its follow-up ended without one) and its time."""

    times: list[float] | None = fields.number(None, above=0, at_most=_LONGEST)
    event: list[str] | None = None

    @property
    def reads_times(self) -> bool:
        """True: a table's dataset.time is part of the label."""
        return True

    def check_settings(self) -> None:
        """Refuse an empty list, and a time that is given twice."""
        if self.times == [] or self.event == []:
            raise SettingError(f"objective.{'times' if self.times == [] else 'event'} is empty: list a value")
        if self.times and len(set(map(_written, self.times))) < len(self.times):
            raise SettingError("objective.times lists a time twice")

    def conflicts(self) -> list[Conflict]:
        """Only a table has a column of times."""
        return [
            Conflict("dataset.kind", lambda kind: kind == "table", _NEEDS_A_TABLE),
            Conflict(
                "dataset.time",
                lambda column: column is not None,
                "objective=survival needs dataset.time=COLUMN: the time until the event, or until follow-up "
                "ended without it",
            ),
            Conflict(
                "dataset.classes",
                lambda classes: classes is None,
                "dataset.classes has no effect with objective=survival; objective.event names the event",
            ),
        ]

    def name_outputs(self, labels: Labels) -> Outputs:
        """The one output. Labels without any event are refused, and a note lists several other values."""
        if not labels.timed:  # as where objective.like names this objective
            raise SettingError(_NEEDS_A_TABLE)
        events, ((texts, codes),) = self._checked_events(labels), labels.texts or []
        others = sorted({fold(texts[code]) for code in np.unique(codes[events == 0])})
        listed = ", ".join(map(quoted, others[:5])) + ", ..." * (len(others) > 5)
        if not (events == 1).any():
            raise DptrainError(
                f"{labels.source} has no event, only {listed}: objective.event names the value that means one"
            )
        note = f"{labels.source}: {listed} all count as follow-up that ended without the event"
        return Outputs([_OUTPUT], findings=(note,) if self.event and len(others) > 1 else ())

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray:
        """Each row's event and time [rows, 2]."""
        return _with_times(self._events(labels), labels)

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """Both the event and the time can be read."""
        return "needs an event that is 0 or 1, or that objective.event names, and a time that is a number"

    def _events(self, labels: Labels) -> np.ndarray:
        """[rows]: 1 for an event, 0 for none, and NaN for a value that could mean either."""
        if self.event is None:
            return labels.parsed(lambda text: _CODES.get(fold(text), math.nan))[:, 0]
        named = set(map(fold, self.event))
        return labels.parsed(lambda text: float(fold(text) in named))[:, 0]

    def _checked_events(self, labels: Labels) -> np.ndarray:
        events, ((texts, codes),) = self._events(labels), labels.texts or []
        if is_material(np.isnan(events), labels.users):
            row = int(np.isnan(events).argmax())
            raise DptrainError(
                f"{labels.where(row)}: the event {quoted(texts[codes[row]])} is not 0 or 1, yes or no, true "
                "or false.\nName the value that means the event, as in objective.event=dead or "
                "objective.event=2."
            )
        return events

    def check(self, network: Network, batch: Batch) -> list[str]:
        """Refuse outputs that are not one a row. Note a final activation, and times past the follow-up."""
        findings = super().check(network, batch)
        if name := final_activation(network, batch):
            findings.append(f"The output is a log hazard ratio, so leave out the model's final {name}.")
        return findings + self.prediction_findings(network.encoding)

    def prediction_findings(self, encoding: Encoding) -> list[str]:
        """A note on the objective.times that lie past the last interval."""
        end = required(encoding.baseline).edges[-1]
        late = ", ".join(_written(time) for time in self.times or [] if time > end)
        note = (
            f"The risk by {late} is an extrapolation: follow-up ends at about {_written(end)}, and the "
            "hazard is taken to stay as it was last. objective.times is in the unit of dataset.time."
        )
        return [note] if late else []

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's negative log-likelihood. `targets` [rows, 3] are those of `_against`."""
        events, cumulative, log_rate = targets.unbind(1)
        scores = outputs[:, 0]
        capped = scores.clamp(max=_LARGEST_LOG)
        return cumulative * capped.exp() * (1 + (scores - capped)) - events * (scores + log_rate)

    def row_losses(self, network: Network, batch: Batch) -> Tensor:
        """Run the model, and return one loss a row [rows], under the baseline from before training."""
        baseline, targets = required(network.encoding.baseline), batch[TARGET]
        return self.losses(network.outputs(batch).reshape(len(targets), 1), _against(baseline, targets))

    def row_results(self, network: Network, batch: Batch) -> Batch:
        """Each row's loss, output and target, after any calibration."""
        outputs, targets = self.final_outputs(network, batch), batch[TARGET]
        losses = self.losses(outputs, _against(_baseline(network.encoding), targets))
        return {"loss": losses, "outputs": outputs, "targets": targets}

    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> dict[str, Any]:
        """A rising curve on the output and a new baseline, from noised life tables of the training rows."""
        baseline, units = (
            required(encoding.baseline),
            noised_estimates.unit_count(tally.part(0.03)),
        )
        scores, targets = results["outputs"][:, 0], results["targets"]
        groups = survival_metrics.score_groups(scores, targets, baseline.edges, tally.part(0.97), units)
        return fitted_calibration(groups, baseline)

    def metrics(self, outputs: Tensor, targets: Tensor, encoding: Encoding, final: bool) -> Metrics:
        """Harrell's C. At the end, also the mean risk by the latest time, as predicted and as observed."""
        rows = targets.double().numpy()
        found: Metrics = {"concordance": survival_metrics.concordance(outputs[:, 0].numpy(), rows)}
        if final:
            time, risks = self._latest(outputs, encoding)
            found[f"predicted_{_column(time)}"] = finite(float(risks.mean()))
            found[f"observed_{_column(time)}"] = survival_metrics.observed_risk(rows, float(np.float32(time)))
        return found

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The same metrics, from noised life tables and sums."""
        outputs, targets, edges = results["outputs"], results["targets"], _baseline(encoding).edges
        time, risks = self._latest(torch.from_numpy(outputs), encoding)
        units = noised_estimates.unit_count(tally.part(0.05))
        groups = survival_metrics.score_groups(outputs[:, 0], targets, edges, tally.part(0.6), units)
        total = tally.part(0.05).sums(risks[:, None])
        return {
            "loss": noised_estimates.mean_loss(results["loss"], tally.part(0.15), units),
            "concordance": survival_metrics.noised_concordance(groups),
            f"predicted_{_column(time)}": noised_estimates.of_share(
                lambda sums, n: ratio(sums[:, 0], n), total, units
            ),
            f"observed_{_column(time)}": survival_metrics.noised_observed_risk(
                targets, edges, float(np.float32(time)), tally.part(0.15)
            ),
        }

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """Harrell's C."""
        scores, edges = results["outputs"][:, 0], _baseline(encoding).edges
        units = noised_estimates.unit_count(tally.part(0.05))
        groups = survival_metrics.score_groups(scores, results["targets"], edges, tally.part(0.95), units)
        return {"concordance": survival_metrics.noised_concordance(groups)}

    def columns(self, network: Network) -> list[str]:
        """The risk by each time."""
        return list(map(_column, self._times(network.encoding)))

    def scores(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """The chance of the event by each time [rows, times], from calibrated outputs."""
        cumulative = _baseline(encoding).cumulative(outputs.new_tensor(self._times(encoding)))
        return 1 - (-outputs.exp() * cumulative).exp()

    def predictions(self, outputs: Tensor, encoding: Encoding) -> list[Prediction]:
        """The chance of the event by each time."""
        return self.scores(outputs.double(), encoding).tolist()

    def _times(self, encoding: Encoding) -> list[float]:
        """objective.times, or else the three latest round times that are well within the follow-up."""
        if self.times:
            return self.times
        latest = 0.8 * _baseline(encoding).edges[-1]
        power = math.floor(math.log10(latest))
        ladder = [float(f"{digit}e{each}") for each in (power - 1, power) for digit in (1, 2, 3, 5)]
        return [time for time in ladder if time <= latest][-3:]

    def _latest(self, outputs: Tensor, encoding: Encoding) -> tuple[float, np.ndarray]:
        """The latest of the times, and each row's risk by then [rows]."""
        times = self._times(encoding)
        return max(times), self.scores(outputs.double(), encoding)[:, times.index(max(times))].numpy()


def _with_times(events: np.ndarray, labels: Labels) -> np.ndarray:
    return np.stack([events, labels.vectors()[:, 0].clip(max=_LONGEST)], axis=1)


def _baseline(encoding: Encoding) -> Baseline:
    """The baseline that goes with calibrated outputs."""
    if encoding.calibration:
        return Baseline(**encoding.calibration[BASELINE])
    return required(encoding.baseline)


def _against(baseline: Baseline, targets: Tensor) -> Tensor:
    """[rows, 3]: each row's event, and the baseline's cumulative hazard and log hazard at its time."""
    events, times = targets.unbind(1)
    return torch.stack([events, baseline.cumulative(times), baseline.log_rate(times)], 1)


def _written(time: float) -> str:
    return f"{time:.12g}"


def _column(time: float) -> str:
    return f"risk_by_{_written(time)}"


OBJECTIVE = Survival
