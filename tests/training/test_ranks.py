"""Real torchrun processes on loopback. Each launch runs several jobs, since starting one is the slow part."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from launching import output_of, torchrun
from support import metrics_of, summary_of, weights_of

import dptrain
from dptrain.privacy.ledger import Ledger
from dptrain.runs.checkpoint import read_tensors

SEEDED = ["model=mlp", "train.steps=4", "privacy.insecure_seed=5"]
JOBS = {
    "noiseless": [*SEEDED, "noise=none"],
    "one_channel": ["model=norm_cnn", *SEEDED[1:], "noise.multiplier=1", "train.steps=1", "average=ema"],
    "nearly_empty": [*SEEDED, "train.batch_size=1", "noise.multiplier=1", "clip=adaptive"],
    "correlated": [
        *SEEDED,
        "noise=correlated",
        "noise.multiplier=1",
        "train.augmentations=2",
        "compress=random",
        "compress.percentile=0.2",
    ],
    "laplace": [*SEEDED, "noise=laplace", "noise.multiplier=1", "train.microbatches=2", "sampler=shuffle"],
    "secret": [
        "model=mlp",
        "train.steps=1",
        "train.batch_size=1",
        "noise.multiplier=1000",
        "optimizer.lr=1",
        "clip.norm=2",
    ],
}
# Rows of different lengths under a user's loss: in a loop that is left, and in a run that a callback ends.
# Then a run whose count and classes the leader draws for all, and whose looks it alone makes.
FROM_PYTHON = """
import torch, dptrain
def net():
    torch.manual_seed(0)
    return torch.nn.Linear(1, 1)
def loss(model, row):
    return model(row.mean(1, keepdim=True)).square()[:, 0]
ragged = [torch.arange(1.0 + row % 5) + row for row in range(30)]
seeded = "device=cpu noise.multiplier=1 privacy.insecure_seed=5 hydra.run.dir="
optimizer = torch.optim.SGD((model := net()).parameters(), 0.1)
for step in dptrain.steps(seeded + "own_loop", model, ragged, loss):
    optimizer.step()
    if step.number == 3:
        break
dptrain.run(seeded + "callback", net(), ragged, loss, callback=lambda line: True)
labelled = [(torch.tensor([row % 7.0]), row % 2) for row in range(300)] + [(torch.ones(1), 9)]
surveyed = "privacy.epsilon=8 train.steps=3 device=cpu privacy.insecure_seed=5 "
dptrain.run(surveyed + "hydra.run.dir=folder", dataset=labelled)
"""
WORKER = """
import contextlib, json, os, pathlib, sys, time
import torch.distributed
import dptrain

def only_the_default_group_is_left():
    for _ in range(50):  # a thread that has ended may be listed a moment longer
        with contextlib.suppress(OSError):
            names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
            if sum("gloo_tcp_loop" in name for name in names) <= 1:
                return True
        time.sleep(0.1)
    return False

callers_group = os.environ["WORLD_SIZE"] == "3"
if callers_group:
    torch.distributed.init_process_group("gloo")
for name, overrides in json.loads(sys.argv[1]).items():
    dptrain.run([*overrides, "device=cpu", f"hydra.run.dir={name}"])

exec(sys.argv[2])

# Rows in another order on each rank would enter a step more than once.
rank = torch.distributed.get_rank()
rows = torch.utils.data.TensorDataset(torch.arange(40.0).roll(2 * rank)[:, None], torch.arange(40) % 2)
try:
    settings = "device=cpu train.steps=1 dataset.test_share=0 dataset.classes=2 hydra.run.dir=rolled"
    dptrain.run(settings, dataset=rows)
except dptrain.DptrainError as error:
    print(f"rank {rank} refused: {error}", flush=True)
    # A thread that has carried tensors and outlives the run can abort the process as Python exits.
    assert torch.distributed.group.WORLD._get_sequence_number_for_group() == 0, "the default group was used"
    assert only_the_default_group_is_left(), "a run left its threads behind"
if callers_group:
    torch.distributed.destroy_process_group()
"""


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_give_the_single_processs_update_noise_and_epsilon(tmp_path, ranks, monkeypatch):
    (tmp_path / "worker.py").write_text(WORKER)
    process = torchrun(ranks, "worker.py", json.dumps(JOBS), FROM_PYTHON, cwd=tmp_path)
    output = output_of(process)
    assert process.returncode == 0, output
    assert output.count("refused: the ranks have different training rows") == ranks
    for name, overrides in JOBS.items():
        alone = dptrain.run([*overrides, "device=cpu", f"hydra.run.dir={tmp_path / 'alone' / name}"])
        assert summary_of(tmp_path / name)["epsilon"] == alone["epsilon"]
        if name == "secret":
            assert weights_of(tmp_path / name).std() == pytest.approx(2000, rel=0.04)
        else:
            torch.testing.assert_close(
                weights_of(tmp_path / name), weights_of(tmp_path / "alone" / name), rtol=1e-4, atol=1e-5
            )
    monkeypatch.chdir(tmp_path / "alone")
    with pytest.warns(UserWarning, match="item 300 is left out"):
        exec(FROM_PYTHON, {})
    assert (
        summary_of(tmp_path / "folder")["dataset_size"]
        == summary_of(tmp_path / "alone/folder")["dataset_size"]
    )
    lines = metrics_of(tmp_path / "folder")
    assert [line["step"] for line in lines if "test_accuracy_interval" in line] == [1, 2, 3]
    assert lines == [pytest.approx(line, rel=1e-3) for line in metrics_of(tmp_path / "alone/folder")]
    for name in ("own_loop", "callback", "folder"):
        assert summary_of(tmp_path / name)["ended_early"] == (name != "folder")
        torch.testing.assert_close(weights_of(tmp_path / name), weights_of(tmp_path / "alone" / name))


@pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks through /proc")
def test_a_killed_rank_ends_the_job_and_it_resumes_on_another_number(tmp_path):
    process = torchrun(2, "-m", "dptrain", "device=cpu", "train.epochs=30", cwd=tmp_path)
    try:
        deadline = time.monotonic() + 150
        while not list(tmp_path.glob("outputs/*/*/metrics.jsonl")):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        os.kill(int(children[-1]), signal.SIGKILL)
        output = process.communicate(timeout=20)[0]
    finally:
        process.terminate()
    (run,) = tmp_path.glob("outputs/*/*")
    assert process.returncode != 0 and output.count("Sampling:") == 1
    saved = int(read_tensors(run / "checkpoint.safetensors")[1]["steps"])
    assert Ledger(run / "ledger.jsonl").steps == saved > 0 and not (run / "summary.json").exists()

    output = output_of(torchrun(3, "-m", "dptrain", "resume", run, "train.shard=true", cwd=tmp_path))
    assert "sharded over 3 ranks" in output
    assert 2.99 < summary_of(run)["epsilon"] <= 3
