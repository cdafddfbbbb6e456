"""objective=survival: the time to an event, by proportional hazards with a loss of each row alone.

The model's output is a row's log hazard ratio, and a second is that of a competing event. The baseline hazard
is not trained: it is constant within each of some intervals, and comes from a noised life table. So no loss
needs a risk set of other rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dptrain.config import fields
from dptrain.data.baseline import BASELINE, Baseline
from dptrain.data.encoding import Encoding, required
from dptrain.data.events import EventCoding
from dptrain.data.labels import Labels, Outputs
from dptrain.data.outcomes import CAUSES, Outcomes
from dptrain.data.periods import LENGTHS, PERIODS, SEPARATE, SINCE_ENTRY, SINCE_ZERO, VISITS, FollowUpSettings
from dptrain.data.rows import TARGET, Batch
from dptrain.errors import SettingError
from dptrain.findings import Finding
from dptrain.findings.about_follow_up import RisksFromOrigin
from dptrain.findings.about_objectives import Expected, ExtrapolatedRisks
from dptrain.metrics.calibration.curves import Calibration
from dptrain.metrics.calibration.hazards import fit_hazards
from dptrain.metrics.common import Metrics, finite
from dptrain.metrics.estimates import Estimates
from dptrain.metrics.exact.survival_metrics import concordance, observed_risk
from dptrain.metrics.noised.noised_survival import RisksByTime, survival_estimates, survival_look
from dptrain.metrics.row_results import RowResults
from dptrain.models.network import Network
from dptrain.objectives.objective import Conflict, Prediction
from dptrain.objectives.shared.activations import activation_findings
from dptrain.objectives.shared.prediction_columns import PredictionColumns
from dptrain.objectives.shared.recalibrated import Recalibrated
from dptrain.privacy.tally import Tally
from dptrain.user_text import fold, quoted

_LARGEST_LOG = 20.0  # past this log hazard ratio the loss grows linearly, so that it stays finite
_LONGEST = 1e24  # a time that float32 holds with room to spare
_OUTPUTS = ["log_hazard_ratio", "competing_log_hazard_ratio"]
_AUTO = "auto"
_NEEDS_A_TABLE = (
    "objective=survival needs dataset=table, with the event in dataset.label and dataset.time=COLUMN"
)


@dataclass
class Survival(Recalibrated):
    """data/outcomes.py describes the targets."""

    times: list[float] | None = fields.number(None, above=0, at_most=_LONGEST)
    event: list[str] | None = None
    competing: list[str] | None = None
    censored: list[str] | None = None
    rows: str = fields.choice(_AUTO, PERIODS, LENGTHS, VISITS, SEPARATE)
    since: str = fields.choice(_AUTO, SINCE_ZERO, SINCE_ENTRY)

    @property
    def reads_times(self) -> bool:
        """True: a table's dataset.time is part of the label."""
        return True

    @property
    def follow_up(self) -> FollowUpSettings:
        """The keys that say how the rows are read."""
        return FollowUpSettings(
            EventCoding(self.event, self.competing, self.censored),
            rows=None if self.rows == _AUTO else self.rows,
            since=None if self.since == _AUTO else self.since,
            times=self.times,
        )

    def check_settings(self) -> None:
        """Refuse an empty list, and a time or a value that is given twice."""
        if self.times == []:
            raise SettingError("objective.times is empty: list a value")
        if self.event == []:
            raise SettingError("objective.event is empty: list a value")
        if self.times and len(set(map(_column, self.times))) < len(self.times):
            raise SettingError("objective.times lists a time twice")
        seen: set[str] = set()
        for listed in (self.event, self.competing, self.censored):
            values = set(map(fold, listed or []))
            if values & seen:
                raise SettingError(
                    f"{quoted(min(values & seen))} is in two of objective.event, objective.competing and "
                    "objective.censored: keep one"
                )
            seen |= values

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
            Conflict(
                "dataset.start",
                lambda column: column is not None or self.since == _AUTO,
                "objective.since has no effect without dataset.start",
            ),
        ]

    def name_outputs(self, labels: Labels) -> Outputs:
        """One output for the event, and another if events compete with it."""
        if not labels.timed:  # as where objective.like names this objective
            raise SettingError(_NEEDS_A_TABLE)
        return Outputs(_OUTPUTS if labels.competes else _OUTPUTS[:1])

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray:
        """Each row's event, its time and any start [rows, 2 or 3]. The reader joins those of a person."""
        coding = self.follow_up.coding
        events = labels.parsed(lambda text: coding.read(text, competes=len(outputs) > 1))
        times = labels.vectors().clip(max=_LONGEST)
        impossible = times.min(1) < 0
        if self.rows != LENGTHS:
            impossible |= times[:, 0] < times[:, -1]
        return np.column_stack([events, np.where(impossible[:, None], np.nan, times)])

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """Both the event and the time can be read."""
        return "needs an event that is 0 or 1, or that objective.event names, and a time from its start on"

    def check(self, network: Network, batch: Batch) -> list[Finding]:
        """Refuse outputs that are not one a row. Note a final activation, and times past the follow-up."""
        return [
            *super().check(network, batch),
            *activation_findings(network, batch, Expected.LOG_HAZARD_RATIO),
            *self.prediction_findings(network.encoding),
        ]

    def prediction_findings(self, encoding: Encoding) -> list[Finding]:
        """The objective.times that lie past the last interval, and a first interval that begins after 0."""
        origin, *_, end = required(encoding.baseline).edges
        findings: list[Finding] = []
        if origin > 0:
            findings.append(RisksFromOrigin(origin))
        if late := tuple(time for time in self.times or [] if time > end):
            findings.append(ExtrapolatedRisks(late, end))
        return findings

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's negative log-likelihood. `targets` [rows, 3, causes] are those of `_with_hazards`."""
        events, cumulative, log_rate = targets.unbind(1)
        capped = outputs.clamp(max=_LARGEST_LOG)
        return (cumulative * capped.exp() * (1 + (outputs - capped)) - events * (outputs + log_rate)).sum(1)

    def row_losses(self, network: Network, batch: Batch) -> Tensor:
        """Run the model, and return one loss a row [rows], under the baseline from before training."""
        targets = batch[TARGET]
        outputs = network.outputs(batch).reshape(len(targets), -1)
        return self.losses(outputs, _with_hazards(targets, required(network.encoding.baseline)))

    def row_results(self, network: Network, batch: Batch) -> Batch:
        """Each row's loss, output and target, after any calibration."""
        targets = batch[TARGET]
        outputs = self.final_outputs(network, batch)
        losses = self.losses(outputs, _with_hazards(targets, _final_baseline(network.encoding)))
        return {"loss": losses, "outputs": outputs, "targets": targets}

    def metrics(self, outputs: Tensor, targets: Tensor, encoding: Encoding, final: bool) -> Metrics:
        """Harrell's C. At the end, also the mean risk by the latest time, as predicted and as observed."""
        outcomes = Outcomes.of(targets.double().numpy())
        metrics: Metrics = {"concordance": concordance(outputs[:, 0].numpy(), outcomes)}
        if final:
            latest = self._latest_risks(outputs, encoding)
            metrics[f"predicted_{latest.name}"] = finite(float(latest.risks.mean()))
            origin = required(encoding.baseline).edges[0]
            metrics[f"observed_{latest.name}"] = observed_risk(outcomes, latest.time, origin)
        return metrics

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The same metrics, from noised life tables and sums."""
        latest = self._latest_risks(torch.from_numpy(results["outputs"]), encoding)
        return survival_estimates(results, latest, _final_baseline(encoding), encoding, tally)

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """Harrell's C."""
        return survival_look(results, _final_baseline(encoding), tally)

    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> Calibration:
        """Rising curves on the outputs and a new baseline, from noised life tables of the training rows."""
        return fit_hazards(results["outputs"], results["targets"], required(encoding.baseline), tally)

    def columns(self, network: Network) -> list[str]:
        """The risk by each time."""
        return list(map(_column, self._times(network.encoding)))

    def scores(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """The chance of the event by each time [rows, times], from calibrated outputs."""
        baseline = _final_baseline(encoding)
        times = [baseline.last_change(time) for time in self._times(encoding)]
        return baseline.risks(outputs, outputs.new_tensor(times))

    def predictions(self, outputs: Tensor, encoding: Encoding) -> Sequence[Prediction]:
        """The chance of the event by each time."""
        return PredictionColumns(*self.scores(outputs.double(), encoding).detach().numpy().T)

    def _times(self, encoding: Encoding) -> list[float]:
        """objective.times, or else the three latest round times that are well within the follow-up."""
        if self.times:
            return self.times
        origin, *_, end = _final_baseline(encoding).edges
        if origin > 0:
            spread = np.linspace(origin, end, 5)[1:-1]
            digits = -math.floor(math.log10((end - origin) / 4))
            return spread.round(digits).tolist()
        latest = 0.8 * end
        top = math.floor(math.log10(latest))
        round_times = [float(f"{digit}e{power}") for power in (top - 1, top) for digit in (1, 2, 3, 5)]
        return [time for time in round_times if time <= latest][-3:]

    def _latest_risks(self, outputs: Tensor, encoding: Encoding) -> RisksByTime:
        """Each row's risk by the latest of the times. It depends on that row's output alone."""
        times = self._times(encoding)
        latest = max(times)
        risks = self.scores(outputs.double(), encoding)[:, times.index(latest)]
        return RisksByTime(_column(latest), _final_baseline(encoding).last_change(latest), risks.numpy())


def _final_baseline(encoding: Encoding) -> Baseline:
    """The baseline that goes with calibrated outputs."""
    if encoding.calibration:
        return Baseline(**encoding.calibration[BASELINE])
    return required(encoding.baseline)


def _with_hazards(targets: Tensor, baseline: Baseline) -> Tensor:
    """[rows, 3, causes]: whether a row had that event, the hazard it lived through, and the log rate."""
    outcomes, times, *entries = targets.unbind(1)
    if baseline.instant:  # all who have the time 0 were at risk of the events at that time
        times = times.clamp(min=baseline.instant)
    if baseline.edges[0] > 0:
        outcomes = outcomes * (times > baseline.edges[0])
    causes = []
    for cause, own in zip(CAUSES, baseline.causes, strict=False):
        cumulative = own.cumulative(times)
        if entries:
            cumulative = cumulative - own.cumulative(entries[0])
        had_event = (1 - (outcomes - cause).abs()).clamp(min=0)  # made-up rows have outcomes in between
        causes.append(torch.stack([had_event, cumulative, own.log_rate(times)], 1))
    return torch.stack(causes, 2)


def _column(time: float) -> str:
    return f"risk_by_{time:.12g}"


OBJECTIVE = Survival
