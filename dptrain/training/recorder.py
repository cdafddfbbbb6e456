"""All that leaves a running job: checkpoints, metrics, and a finished run's files. Each is charged first."""

import json
import math
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from dptrain.deferred import copies_made_at_once
from dptrain.files import write_whole
from dptrain.gradients.precision import exact_gradients
from dptrain.inference.explain.effects import column_effects
from dptrain.metrics.common import finite
from dptrain.observer import Observer
from dptrain.privacy.ledger import Ledger, Release
from dptrain.releases.account import Account
from dptrain.releases.final_releases import (
    CALIBRATION,
    TEST_METRICS,
    as_release,
    look_name,
    noised_calibration,
    noised_look,
    noised_metrics,
)
from dptrain.reports.facts import Scope, guarantee
from dptrain.reports.python_warnings import WarningObserver
from dptrain.reports.tensorboard import TensorBoardLog
from dptrain.runs.checkpoint import save_checkpoint, write_tensors
from dptrain.runs.commitment import save_calibration
from dptrain.runs.folder import FORMAT_VERSION, RunFolder, write_record
from dptrain.runs.reporting import write_statement_and_page
from dptrain.training.trainer import Trainer

# Gets each line of metrics.jsonl, and returns True to end the run.
Callback = Callable[[dict[str, Any]], Any]
DIVERGED = "Training diverged: some weights are not finite. Lower optimizer.lr."


class _Line(dict[str, Any]):
    """A line of metrics for a callback. Most have no test metric, and one that is absent reads as NaN."""

    def __missing__(self, name: str) -> float:
        if name.startswith("test_"):
            return math.nan
        raise KeyError(name)


class Recorder:
    """For the ranks that do not lead, which record nothing."""

    how_to_resume = ""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def checkpoint(self) -> None:
        """Charge the steps so far, then save the state."""

    def report(self) -> bool:
        """Checkpoint, evaluate, and write and show a line of metrics. Returns whether to end the run."""
        return False

    def finish(self) -> dict[str, Any]:
        """Write the files of a finished run, and return its summary."""
        for note in self._trainer.problem.failures.findings():  # the leader knows only of its own
            WarningObserver().note(note)
        return {}


class FolderRecorder(Recorder):
    """The leader's. `fields` are those of the summary that were settled before training, notes among them.

    `last_key` keys the noise on the looks, the calibration and the test metrics, if the plan has those.
    """

    def __init__(
        self,
        folder: RunFolder,
        ledger: Ledger,
        trainer: Trainer,
        observer: Observer,
        scope: Scope,
        fields: dict[str, Any],
        last_key: bytes,
        account: Account,
        callback: Callback | None = None,
        insecure_logs: bool = False,
        tensorboard: bool = False,
    ) -> None:
        self._folder, self._ledger, self._trainer, self._observer = folder, ledger, trainer, observer
        self._scope, self._fields, self._callback = scope, fields, callback
        self._last_key, self._account, self._lines = last_key, account, folder.metric_lines()
        self._saved_step, self._reported_step = trainer.steps_done, -1
        self._insecure = InsecureLog(trainer) if insecure_logs else None
        self._board = TensorBoardLog(folder.tensorboard) if tensorboard else None
        self.how_to_resume = f"Continue with: dptrain resume {shlex.quote(str(folder.path))}"

    def checkpoint(self) -> None:
        """Charge the steps so far, then save the state."""
        self._trainer.private_step.charge()
        if self._trainer.steps_done > self._saved_step:
            self._saved_step = self._trainer.steps_done
            state, frozen = self._trainer.state(), self._trainer.frozen_weights()
            save_checkpoint(self._folder, state, self._saved_step, frozen)

    def report(self) -> bool:
        """Checkpoint, evaluate, and write and show a line of metrics. Returns whether to end the run."""
        return self._record(final=False)[1]

    def finish(self) -> dict[str, Any]:
        """Write the files of a finished run, the summary last, and return that."""
        trainer, plan, ledger = self._trainer, self._trainer.plan, self._ledger
        evaluation, _ = self._record(final=True)
        trainer.average.swap()
        with exact_gradients():
            save_calibration(self._folder, trainer.problem.fold_calibration())
            effects = None
            with suppress(Exception):  # TRANSITION: only for a user's own model
                effects = column_effects(*parts) if (parts := trainer.problem.explainable()) else None
        if effects is not None:
            write_record(self._folder.effects, effects)
        write_tensors(self._folder.model, trainer.problem.export())
        summary = {
            "format_version": FORMAT_VERSION,
            **guarantee(plan, ledger.charges, ledger.steps, self._scope, self._ended_early()),
            "account": self._account.summary(),
            "ended_early": self._ended_early(),
            "planned_epsilon": finite(plan.budget),
            **evaluation,
            "sensitivity": finite(plan.sensitivity_factor * float(trainer.mechanism.bound)),
            **self._sparsity(),
            "trainable_weights": trainer.layout.size,
            **self._fields,
        }
        summary["held_out_share"] = self._scope.held_out_share
        summary["notes"] = [*summary["notes"], *self._scope.reasons, *summary["warnings"]]
        if not all(parameter.isfinite().all() for parameter in trainer.parameters):
            summary["notes"] = [*summary["notes"], DIVERGED]
            self._observer.note(DIVERGED)
        for note in trainer.problem.failures.findings():
            self._observer.note(note)
        write_statement_and_page(self._folder, summary)
        # Both show when checkpoints were timed, and where the run was stopped.
        write_whole(self._folder.ledger, ledger.merged_text())
        self._folder.previous_checkpoint.unlink(missing_ok=True)
        self._account.finish()
        write_record(self._folder.summary, summary)
        return summary

    def _record(self, final: bool) -> tuple[dict[str, Any], bool]:
        """The evaluation, and whether the callback asked to end the run."""
        self.checkpoint()
        trainer, plan, done = self._trainer, self._trainer.plan, self._trainer.steps_done
        if final and plan.calibration_multiplier is not None:
            trainer.problem.use_calibration(self._released_calibration())
        evaluation = self._test_metrics(final)
        with trainer.average.applied(), exact_gradients():
            evaluation = evaluation | trainer.problem.other_metrics()
        if done == self._reported_step:  # the run was ended at a line that is written already
            return evaluation, False
        line = {
            "step": done,
            "epoch": round(done * plan.sample_rate, 3),
            "epsilon": finite(plan.epsilon(self._ledger.charges)),
            **{name: value for name, value in evaluation.items() if isinstance(value, int | float)},
            "noise_multiplier": plan.schedule.at(max(done - 1, 0)),
            "clip_norm": finite(float(trainer.mechanism.bound)),
            "lr": trainer.optimization.learning_rate,
            **self._sparsity(),
            **(self._insecure.take() if self._insecure else {}),
        }
        self._lines = [*(earlier for earlier in self._lines if earlier["step"] < done), line]
        self._reported_step = done
        write_whole(self._folder.metrics, "".join(f"{json.dumps(line)}\n" for line in self._lines))
        if self._board:
            self._board.add(line)
        self._observer.reported(line)
        with copies_made_at_once():  # a callback may keep the best weights so far
            return evaluation, self._callback is not None and _is_true(self._callback(_Line(line)))

    def _test_metrics(self, final: bool) -> dict[str, Any]:
        """Exact ones if the test rows are public. Or else noised ones: a look's, the final ones, or none."""
        trainer, plan, ledger = self._trainer, self._trainer.plan, self._ledger
        if not plan.covers_folder:
            with trainer.average.applied(), exact_gradients():
                return trainer.problem.evaluate(final)
        if final:
            return {} if plan.test_multiplier is None else self._released_metrics()
        if trainer.steps_done not in plan.looks:
            return {}
        name = look_name(trainer.steps_done)
        if name not in ledger.releases:
            ledger.release_between_steps(name, noised_look(trainer, self._last_key))
        return ledger.releases[name].value

    def _released_calibration(self) -> dict[str, Any]:
        """The calibration. The run has paid for just one, so it reaches the ledger before anything else."""
        if CALIBRATION not in self._ledger.releases:
            found = noised_calibration(self._trainer, self._last_key)
            self._ledger.release(
                CALIBRATION, Release({"curves": found, "ended_early": self._ended_early()}, [])
            )
        return self._ledger.releases[CALIBRATION].value["curves"]

    def _released_metrics(self) -> dict[str, Any]:
        """The noised test metrics. They are drawn once, and reach the ledger before anything else."""
        ledger = self._ledger
        if TEST_METRICS not in ledger.releases:
            estimates = noised_metrics(self._trainer, self._last_key)
            charges = [self._trainer.plan.final_metrics_charge()]
            ledger.release(TEST_METRICS, as_release(estimates, charges, self._ended_early()))
        return ledger.releases[TEST_METRICS].value["metrics"]

    def _ended_early(self) -> bool:
        """Whether the caller ended the run. A resume after a last release takes no step, and keeps that."""
        for name in (CALIBRATION, TEST_METRICS):
            if name in self._ledger.releases:
                return self._ledger.releases[name].value["ended_early"]
        return self._trainer.steps_done < self._trainer.private_step.stop

    def _sparsity(self) -> dict[str, Any]:
        compression = self._trainer.mechanism.compression
        return {
            "share_kept": compression.kept / self._trainer.layout.size,
            "update_bytes": compression.update_bytes,
        }


class InsecureLog:
    """privacy.insecure_logs: figures of the raw gradients, for debugging. They are NOT private."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._norms: list[Tensor] = []
        self._since = trainer.steps_done, time.monotonic()
        trainer.mechanism.watch_norms = self._norms.append

    def take(self) -> dict[str, Any]:
        """The figures of the leading rank's units since the last call."""
        norms = torch.cat(self._norms).cpu() if self._norms else torch.zeros(0)
        steps, seconds = max(1, self._trainer.steps_done - self._since[0]), time.monotonic() - self._since[1]
        self._norms.clear()
        self._since = self._trainer.steps_done, time.monotonic()
        return {
            "not_private": True,
            "mean_batch_size": len(norms) / steps,
            "median_gradient_norm": finite(float(norms.nanmedian())),
            "non_finite_units": int((~norms.isfinite()).sum()),
            "seconds_per_step": seconds / steps,
        }


def _is_true(answer: Any) -> bool:
    """True itself, also from NumPy or torch, and not a count that a callback happens to return."""
    return (answer.tolist() if hasattr(answer, "tolist") else answer) is True
