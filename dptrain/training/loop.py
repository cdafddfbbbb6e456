"""The training loop, which the command and a user's own loop share."""

import signal
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dptrain.distributed.ranks import RankLostError, Ranks
from dptrain.gradients.isolation import WeightsWrittenError
from dptrain.observer import Progress
from dptrain.privacy.looks import report_steps
from dptrain.training.recorder import Recorder
from dptrain.training.signals import Interrupted, deferred_signals
from dptrain.training.trainer import Trainer


@dataclass(frozen=True)
class Loop:
    """Takes a trainer's steps. Only the recorder shows or writes anything that depends on them."""

    trainer: Trainer
    recorder: Recorder
    ranks: Ranks
    checkpoint_minutes: float  # the longest time between checkpoints
    progress: Progress

    def run(self) -> None:
        """Take all the steps. SIGINT and SIGTERM wait until a step has ended and is in a checkpoint."""
        with deferred_signals() as signals:
            for _ in self.steps(signals):
                pass

    def steps(self, signals: Sequence[int] = ()) -> Generator[int, None, None]:
        """Yields each step's number while `.grad` holds its noised gradient.

        Closing the generator ends the loop after the step that it last yielded.
        """
        try:
            yield from self._steps(signals)
        except RankLostError as error:
            raise RankLostError(f"{error}.\n{self.recorder.how_to_resume}") from error
        finally:
            self.trainer.private_step.charge()  # However the loop ends, a caller may hold the weights.

    def _steps(self, signals: Sequence[int]) -> Generator[int, None, None]:
        trainer = self.trainer
        recorder = self.recorder
        plan = trainer.plan
        start = trainer.steps_done
        stop = trainer.private_step.stop
        saved_at = time.monotonic()
        reports = {*report_steps(plan.steps, plan.size, plan.batch_size), *plan.looks}
        for done in self.progress(range(start + 1, stop + 1), "training", stop - start):
            with self._checkpoint_on_failure():
                trainer.set_gradients()
            try:
                yield done
            finally:
                trainer.apply_gradients()
            with self._checkpoint_on_failure():
                stop_signal = self._agreed_signal(signals)
            checkpoint_is_old = time.monotonic() - saved_at > 60 * self.checkpoint_minutes
            if done in reports or done == stop or checkpoint_is_old:
                recorder.checkpoint()
                saved_at = time.monotonic()
            if done == stop:
                return
            if done in reports:
                callback_ends_run = self.ranks.from_leader(recorder.report)
                if callback_ends_run:
                    return
            if stop_signal:
                self.ranks.from_leader(recorder.checkpoint)
                raise Interrupted(
                    f"Stopped after step {done} of {stop}. {recorder.how_to_resume}", stop_signal
                )

    def _agreed_signal(self, signals: Sequence[int]) -> int | None:
        """Ranks get a signal at different moments, or only some get it, and all must stop after one step.

        The lowest number counts: a user's SIGINT before a scheduler's warning, and that before SIGTERM.
        """
        own_lowest = min(signals, default=signal.NSIG)  # NSIG is above every signal's number.
        lowest = -self.ranks.highest(-own_lowest)
        return None if lowest == signal.NSIG else lowest

    @contextmanager
    def _checkpoint_on_failure(self) -> Iterator[None]:
        """For work that leaves the weights as they were after the last whole step."""
        try:
            yield
        except WeightsWrittenError:
            raise
        except BaseException:
            if self.trainer.can_save_alone:
                self.recorder.checkpoint()
            raise
