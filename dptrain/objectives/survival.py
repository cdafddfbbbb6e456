"""objective=survival: the time to an event, by proportional hazards with a loss of each row alone.

The model's one output is a row's log hazard ratio. The baseline hazard is not trained: it is constant within
each of a few intervals, and comes from a noised life table. So no loss needs a risk set of other rows.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dptrain.config import fields
from dptrain.data.baseline import BASELINE, Baseline
from dptrain.data.encoding import Encoding, required
from dptrain.data.labels import Labels, Outputs
from dptrain.data.rows import TARGET, Batch
from dptrain.errors import DptrainError, SettingError
from dptrain.findings import Finding
from dptrain.findings.about_objectives import Expected, ExtrapolatedRisks, SeveralCensoredValues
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
from dptrain.objectives.shared.label_cells import YES_OR_NO
from dptrain.objectives.shared.recalibrated import Recalibrated
from dptrain.privacy.tally import Tally
from dptrain.tables.material_loss import is_material
from dptrain.user_text import fold, quoted

_EVENT_CODES = YES_OR_NO | {"1": 1.0, "0": 0.0}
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
        if self.times == []:
            raise SettingError("objective.times is empty: list a value")
        if self.event == []:
            raise SettingError("objective.event is empty: list a value")
        if self.times and len(set(map(_column, self.times))) < len(self.times):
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
        events = self._events(labels)
        ((texts, codes),) = labels.texts or []
        if is_material(np.isnan(events), labels.users):
            row = int(np.isnan(events).argmax())
            raise DptrainError(
                f"{labels.where(row)}: the event {quoted(texts[codes[row]])} is not 0 or 1, yes or no, true "
                "or false.\nName the value that means the event, as in objective.event=dead or "
                "objective.event=2."
            )
        censored = sorted({fold(texts[code]) for code in np.unique(codes[events == 0])})
        if not (events == 1).any():
            listed = ", ".join(map(quoted, censored[:5]))
            if len(censored) > 5:
                listed += ", ..."
            raise DptrainError(
                f"{labels.source} has no event, only {listed}: objective.event names the value that means one"
            )
        if self.event and len(censored) > 1:
            return Outputs([_OUTPUT], findings=(SeveralCensoredValues(labels.source, tuple(censored)),))
        return Outputs([_OUTPUT])

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray:
        """Each row's event and time [rows, 2]."""
        events = self._events(labels)
        times = labels.vectors()[:, 0].clip(max=_LONGEST)
        return np.stack([events, times], axis=1)

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """Both the event and the time can be read."""
        return "needs an event that is 0 or 1, or that objective.event names, and a time that is a number"

    def _events(self, labels: Labels) -> np.ndarray:
        """[rows]: 1 for an event, 0 for none, and NaN for a value that could mean either."""
        if self.event is None:
            return labels.parsed(lambda text: _EVENT_CODES.get(fold(text), math.nan))[:, 0]
        named = set(map(fold, self.event))
        return labels.parsed(lambda text: float(fold(text) in named))[:, 0]

    def check(self, network: Network, batch: Batch) -> list[Finding]:
        """Refuse outputs that are not one a row. Note a final activation, and times past the follow-up."""
        return [
            *super().check(network, batch),
            *activation_findings(network, batch, Expected.LOG_HAZARD_RATIO),
            *self.prediction_findings(network.encoding),
        ]

    def prediction_findings(self, encoding: Encoding) -> list[Finding]:
        """The objective.times that lie past the last interval."""
        end = required(encoding.baseline).edges[-1]
        late = tuple(time for time in self.times or [] if time > end)
        return [ExtrapolatedRisks(late, end)] if late else []

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's negative log-likelihood. `targets` [rows, 3] are those of `_with_hazards`."""
        events, cumulative, log_rate = targets.unbind(1)
        scores = outputs[:, 0]
        capped = scores.clamp(max=_LARGEST_LOG)
        return cumulative * capped.exp() * (1 + (scores - capped)) - events * (scores + log_rate)

    def row_losses(self, network: Network, batch: Batch) -> Tensor:
        """Run the model, and return one loss a row [rows], under the baseline from before training."""
        targets = batch[TARGET]
        outputs = network.outputs(batch).reshape(len(targets), 1)
        return self.losses(outputs, _with_hazards(targets, required(network.encoding.baseline)))

    def row_results(self, network: Network, batch: Batch) -> Batch:
        """Each row's loss, output and target, after any calibration."""
        targets = batch[TARGET]
        outputs = self.final_outputs(network, batch)
        losses = self.losses(outputs, _with_hazards(targets, _final_baseline(network.encoding)))
        return {"loss": losses, "outputs": outputs, "targets": targets}

    def metrics(self, outputs: Tensor, targets: Tensor, encoding: Encoding, final: bool) -> Metrics:
        """Harrell's C. At the end, also the mean risk by the latest time, as predicted and as observed."""
        outcomes = targets.double().numpy()
        metrics: Metrics = {"concordance": concordance(outputs[:, 0].numpy(), outcomes)}
        if final:
            latest = self._latest_risks(outputs, encoding)
            metrics[f"predicted_{latest.name}"] = finite(float(latest.risks.mean()))
            metrics[f"observed_{latest.name}"] = observed_risk(outcomes, latest.time)
        return metrics

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The same metrics, from noised life tables and sums."""
        latest = self._latest_risks(torch.from_numpy(results["outputs"]), encoding)
        return survival_estimates(results, latest, _final_baseline(encoding).edges, tally)

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """Harrell's C."""
        return survival_look(results, _final_baseline(encoding).edges, tally)

    def fit_calibration(self, results: RowResults, encoding: Encoding, tally: Tally) -> Calibration:
        """A rising curve on the output and a new baseline, from noised life tables of the training rows."""
        return fit_hazards(results["outputs"][:, 0], results["targets"], required(encoding.baseline), tally)

    def columns(self, network: Network) -> list[str]:
        """The risk by each time."""
        return list(map(_column, self._times(network.encoding)))

    def scores(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """The chance of the event by each time [rows, times], from calibrated outputs."""
        cumulative = _final_baseline(encoding).cumulative(outputs.new_tensor(self._times(encoding)))
        return 1 - (-outputs.exp() * cumulative).exp()

    def predictions(self, outputs: Tensor, encoding: Encoding) -> list[Prediction]:
        """The chance of the event by each time."""
        return self.scores(outputs.double(), encoding).tolist()

    def _times(self, encoding: Encoding) -> list[float]:
        """objective.times, or else the three latest round times that are well within the follow-up."""
        if self.times:
            return self.times
        latest = 0.8 * _final_baseline(encoding).edges[-1]
        top = math.floor(math.log10(latest))
        round_times = [float(f"{digit}e{power}") for power in (top - 1, top) for digit in (1, 2, 3, 5)]
        return [time for time in round_times if time <= latest][-3:]

    def _latest_risks(self, outputs: Tensor, encoding: Encoding) -> RisksByTime:
        """Each row's risk by the latest of the times. It depends on that row's output alone."""
        times = self._times(encoding)
        latest = max(times)
        risks = self.scores(outputs.double(), encoding)[:, times.index(latest)]
        # The rows' times are float32. This one is rounded likewise, so that an event at that time counts.
        return RisksByTime(_column(latest), float(np.float32(latest)), risks.numpy())


def _final_baseline(encoding: Encoding) -> Baseline:
    """The baseline that goes with calibrated outputs."""
    if encoding.calibration:
        return Baseline(**encoding.calibration[BASELINE])
    return required(encoding.baseline)


def _with_hazards(targets: Tensor, baseline: Baseline) -> Tensor:
    """[rows, 3]: each row's event, and the baseline's cumulative hazard and log hazard at its time."""
    events, times = targets.unbind(1)
    return torch.stack([events, baseline.cumulative(times), baseline.log_rate(times)], 1)


def _column(time: float) -> str:
    return f"risk_by_{time:.12g}"


OBJECTIVE = Survival
