"""Time limits and pre-emptions, with real signals, submitit's own handlers, and a script for scontrol."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from support import assert_refused, summary_of

import dptrain
from dptrain.privacy.ledger import Ledger
from dptrain.runs.checkpoint import load_checkpoint
from dptrain.runs.folder import RunFolder
from dptrain.training import signals
from dptrain.training.trainer import Trainer

SHORT = ("model=linear", "train.steps=6", "noise.multiplier=2")
RUN, SWEEP = (*SHORT, "hydra.run.dir=run"), ("-m", *SHORT, "hydra.sweep.dir=sweep")
# It notes its arguments, and whether a checkpoint exists by then.
SCONTROL = '#!/bin/sh\necho "$@" $(find . -name checkpoint.safetensors) >> asked\n'
WARNED_OPTIMIZER = """
import os, signal, torch
from pathlib import Path

class Warned(torch.optim.SGD):
    def step(self):
        with open("steps", "a") as log:
            print(os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], file=log)
        if len(Path("steps").read_text().splitlines()) == 3:
            os.kill(os.getpid(), signal.SIGUSR2)
        super().step()
"""


@pytest.fixture
def slurm(cli, tmp_path, monkeypatch):
    """Job 41. `signals` are sent in the middle of the step that they are listed under."""
    (tmp_path / "scontrol").write_text(SCONTROL)
    (tmp_path / "scontrol").chmod(0o755)
    (tmp_path / "asked").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "41")
    monkeypatch.setenv("SUBMITIT_LOG_LEVEL", "NOCONFIG")  # or importing it closes pytest's streams
    due, apply_gradients = {}, Trainer.apply_gradients

    def interrupted(self):
        for number in due.pop(self.steps_done, []):
            assert callable(signal.getsignal(number))  # or the signal would end pytest
            signal.raise_signal(number)
        apply_gradients(self)

    monkeypatch.setattr(Trainer, "apply_gradients", interrupted)
    return SimpleNamespace(
        signals=due,
        asked=lambda: (tmp_path / "asked").read_text().splitlines(),
        restart=lambda count=1: monkeypatch.setenv("SLURM_RESTART_COUNT", str(count)),
    )


@pytest.fixture
def submitit(slurm, tmp_path, monkeypatch):
    """Installs the handlers that submitit gives a job on a cluster. The result is that job's submission."""
    library = pytest.importorskip("submitit")
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setenv("SUBMITIT_FOLDER", str(tmp_path))
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGCONT, signal.SIGUSR2)}
    submission = library.helpers.DelayedSubmission(library.helpers.FunctionSequence())
    submission.set_timeout(1, 3)
    job = library.JobEnvironment()
    job._handle_signals(job.paths, submission)
    yield submission
    for number, handler in before.items():
        signal.signal(number, handler)


def steps_of(folder):
    """Those that are charged, and those in the checkpoint."""
    ledger = Ledger(folder / "ledger.jsonl")
    return sum(charge.count for charge in ledger.charges), load_checkpoint(RunFolder(folder), ledger.steps)[1]


def files_of(folder):
    return {file: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(("number", "step"), [(signal.SIGUSR1, 2), (signal.SIGUSR2, 6)])
def test_a_batch_script_is_requeued_after_its_checkpoint_and_resumes(cli, slurm, tmp_path, number, step):
    slurm.signals[step] = [number]
    stopped = cli(*RUN)
    assert stopped.status == 128 + number and "Job 41 is requeued" in stopped.err
    assert slurm.asked() == ["requeue 41 ./run/checkpoint.safetensors"]
    assert steps_of(tmp_path / "run") == (step, step) and signal.getsignal(number) == signal.SIG_DFL
    assert_refused(cli(*RUN), "already holds a run")  # it is only a restart that may continue
    slurm.restart()
    assert f"Resuming after step {step}" in cli(*RUN).out
    assert sum(charge.count for charge in Ledger(tmp_path / "run/ledger.jsonl").charges) == 6
    assert steps_of(tmp_path / "run") == (6, 6) and summary_of(tmp_path / "run")["steps"] == 6
    finished = files_of(tmp_path / "run")
    again = cli(*RUN)
    assert again.status == 0 and "has finished" in again.out and files_of(tmp_path / "run") == finished


@pytest.mark.parametrize("due", [{}, {2: [signal.SIGTERM]}], ids=["finished", "stopped"])
def test_a_restart_leaves_a_run_with_other_settings_alone(cli, slurm, tmp_path, due):
    slurm.signals.update(due)
    cli(*RUN)
    before = files_of(tmp_path / "run")
    slurm.restart()
    for other in ("optimizer.lr=0.123", "train.chunk_size=7"):
        assert_refused(cli(*RUN, other), "already holds a run")
    assert files_of(tmp_path / "run") == before
    assert slurm.asked() == []  # SIGTERM may be scancel's, and after a pre-emption SLURM requeues by itself


def test_a_job_that_would_not_get_further_is_not_requeued(cli, slurm):
    slurm.restart(20)
    slurm.signals[1] = [signal.SIGUSR1]
    unfixed = cli(*SHORT)
    assert "this is a second run" in unfixed.out and "it would start again" in unfixed.err
    slurm.signals[1] = [signal.SIGUSR1]
    assert "20 times already" in cli(*RUN).err
    assert slurm.asked() == []


def test_a_refused_requeue_is_reported_also_by_resume(cli, slurm, tmp_path):
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho Only batch jobs are accepted >&2; exit 1\n")
    slurm.signals.update({1: [signal.SIGTERM], 2: [signal.SIGUSR1]})
    cli(*RUN)
    result = cli("resume", "run")
    assert "dptrain resume run" in result.err and "not be requeued (scontrol: Only batch jobs" in result.err


def test_a_sweep_in_a_batch_script_continues(cli, slurm, tmp_path):
    slurm.signals[2] = [signal.SIGUSR1]
    assert "Job 41 is requeued" in cli(*SWEEP, "seed=1,2").err
    slurm.restart()
    assert_refused(cli(*SWEEP, "seed=2,1"), "already holds runs")
    assert "Resuming after step 2" in cli(*SWEEP, "seed=1,2").out
    assert steps_of(tmp_path / "sweep/0") == steps_of(tmp_path / "sweep/1") == (6, 6)


def test_the_other_ranks_of_a_finished_run_do_not_wait_for_the_leader(cli, slurm, monkeypatch):
    cli(*RUN)
    slurm.restart()
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setattr("dptrain.cli.launch._train", lambda *_: pytest.fail("it went on to join the ranks"))
    assert cli(*SHORT, "hydra.run.dir=${oc.env:NOT_SET,run}").status == 0


def test_a_python_caller_resumes_and_then_gets_the_finished_model(slurm, tmp_path):
    def call():
        model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
        return dptrain.run(RUN[1:], model=model), model

    slurm.signals[2] = [signal.SIGUSR1]
    with pytest.raises(signals.Interrupted):
        call()
    slurm.restart()
    summary, trained = call()
    assert steps_of(tmp_path / "run") == (6, 6) and slurm.asked() == []
    finished = files_of(tmp_path / "run")
    again, loaded = call()
    assert again == summary and files_of(tmp_path / "run") == finished
    assert torch.equal(loaded[1].weight, trained[1].weight)


def test_a_restart_leaves_another_jobs_folder_alone_and_says_when_it_begins_anew(cli, slurm, monkeypatch):
    assert cli(*RUN).status == cli(*SWEEP).status == 0
    monkeypatch.setenv("SLURM_JOB_ID", "42")
    slurm.restart()
    assert_refused(cli(*RUN), "already holds a run")
    assert_refused(cli(*SWEEP), "already holds runs")
    with pytest.raises(dptrain.DptrainError, match="already holds a run"):
        dptrain.run(RUN)
    assert "this is a second run" in cli("-m", *SHORT).out
    with pytest.warns(UserWarning, match="this is a second run"):
        dptrain.run(SHORT)


def test_a_callers_own_handlers_stay(slurm):
    calls = []
    before = {n: signal.signal(n, lambda n, _: calls.append(n)) for n in (signal.SIGTERM, signal.SIGUSR1)}
    try:
        with signals.deferred_signals() as received:
            for number in before:
                signal.raise_signal(number)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    assert calls == list(before) and received == []


@pytest.mark.parametrize(
    ("step", "sent"), [(2, [signal.SIGUSR2]), (2, [signal.SIGTERM, signal.SIGUSR2]), (6, [signal.SIGUSR2])]
)
def test_submitit_requeues_once_the_step_is_in_a_checkpoint(cli, slurm, submitit, tmp_path, step, sent):
    slurm.signals[step] = sent
    assert cli(*RUN).status == -1  # submitit's own exit
    assert slurm.asked() == ["requeue 41 ./run/checkpoint.safetensors"]
    assert steps_of(tmp_path / "run") == (step, step)


def test_a_pre_emption_saves_at_once_and_waits_for_submitits_signal(
    cli, slurm, submitit, tmp_path, monkeypatch
):
    def later(seconds):
        assert steps_of(tmp_path / "run") == (2, 2) and slurm.asked() == []
        signal.raise_signal(signal.SIGUSR2)

    monkeypatch.setattr(signals, "time", SimpleNamespace(monotonic=lambda: 0, sleep=later))
    slurm.signals[2] = [signal.SIGTERM]
    assert cli(*RUN).status == -1 and len(slurm.asked()) == 1


def test_a_job_that_submitit_gives_up_says_how_to_resume(cli, slurm, submitit, tmp_path):
    submitit.set_timeout(1, 0)
    slurm.signals[2] = [signal.SIGUSR2]
    assert_refused(cli(*RUN), "dptrain resume", "timed-out too many times")
    assert steps_of(tmp_path / "run") == (2, 2) and slurm.asked() == []


@pytest.mark.parametrize(("typed", "expected"), [([], 20), (["hydra.launcher.max_num_timeout=0"], 0)])
def test_submitit_slurm_may_requeue_unless_told_not_to(cli, slurm, monkeypatch, typed, expected):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher.submitit_launcher")
    allowed = []

    def executor(**options):
        allowed.append(options["slurm_max_num_timeout"])
        raise SystemExit(0)

    monkeypatch.setattr("submitit.AutoExecutor", executor)
    cli(*SWEEP, "hydra/launcher=submitit_slurm", *typed)
    assert allowed == [expected]


def test_a_job_of_submitit_local_is_requeued_and_resumes_for_real(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    (tmp_path / "warned.py").write_text(WARNED_OPTIMIZER)
    own = "optimizer=custom", "optimizer.target=warned.py:Warned", "clip.norm=1,-1"
    command = [
        sys.executable,
        "-m",
        "dptrain",
        "-m",
        "hydra/launcher=submitit_local",
        "device=cpu",
        *SHORT,
        *own,
    ]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "5,7"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    lines = done.stdout[done.stdout.rindex("\njob ") :].strip().splitlines()
    assert lines[1].endswith("ok") and "FAILED: clip.norm must be" in lines[2]
    (folder,) = tmp_path.glob("multirun/*/*/0")
    steps = [line.split() for line in (tmp_path / "steps").read_text().splitlines()]
    assert steps == 3 * [[steps[0][0], "5,7"]] + 3 * [[steps[3][0], "5,7"]] and steps[0] != steps[3]
    assert steps_of(folder) == (6, 6)
    (total,) = json.loads((folder.parent / "sweep.json").read_text())["composed"]
    assert total["epsilon"] == pytest.approx(summary_of(folder)["epsilon"])
