"""train.shard=true on two real ranks, against one process. They are started once, for all the jobs."""

import importlib.util
import json
import math
from pathlib import Path
from types import SimpleNamespace

import pytest
import sharded_jobs as jobs
import tiny_lm
import torch
from launching import output_of, torchrun
from safetensors.torch import load_file
from support import assert_refused, metrics_of, summary_of

import dptrain
from dptrain.distributed import ranks
from dptrain.privacy.ledger import Ledger
from dptrain.runs.tensor_files import read_tensors


def language_jobs(files):
    if importlib.util.find_spec("transformers") is None:
        return {}
    path = tiny_lm.write_csv(
        files / "texts.csv", ["text"], *([f"note {n} " * (n % 5 + 1)] for n in range(20))
    )
    common = [*tiny_lm.settings(path), "dataset.text=text", "train.batch_size=4", "optimizer=sgd"]
    return {"full": [*common, "model.tune=all", "model.checkpointing=true"], "lora": common}


def assert_same_tensors(found, expected):
    """Ranks add in another order, and Adam enlarges the rounding of a gradient that is nearly 0."""
    found, expected = load_file(found), load_file(expected)
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        torch.testing.assert_close(
            found[name], tensor, rtol=0, atol=1e-3 * float(tensor.abs().max()), msg=name
        )


def assert_same_run(found, expected):
    assert_same_tensors(found / "model.safetensors", expected / "model.safetensors")
    for line, other in zip(metrics_of(found), metrics_of(expected), strict=True):
        numbers = {name: pytest.approx(value, rel=1e-3) for name, value in other.items() if value is not None}
        assert line == other | numbers


def train_alone(alone, commands):
    """What one process makes of the jobs. It returns each module, with the weights that its callback kept."""
    jobs.train_commands(commands, alone)
    jobs.train_with_odd_row(jobs.Ignoring, "ignoring")
    jobs.train_covered(alone)
    jobs.train_until_stopped("reference")
    return {name: jobs.train_module(name) for name in jobs.MODULES}


def check_noiseless_runs(sharded, alone, commands):
    for name in commands:
        assert_same_run(sharded / name, alone / name)
        assert_same_tensors(
            sharded / name / "checkpoint.safetensors", alone / name / "checkpoint.safetensors"
        )
        assert summary_of(sharded / name)["engine"] == summary_of(alone / name)["engine"]


def check_callers_modules(sharded, alone, modules):
    for name, (module, kept) in modules.items():
        assert_same_run(sharded / name, alone / name)
        assert summary_of(sharded / name)["engine"] == ("loop" if name == "branching" else "fast")
        for rank in range(2):
            torch.testing.assert_close(load_file(sharded / f"{name}.{rank}.safetensors"), module.state_dict())
        torch.testing.assert_close(load_file(sharded / f"{name}.kept.0.safetensors"), kept)


def check_going_on_past_a_failing_row(sharded, alone):
    """The row adds zero. Its rank tries the rest of the chunk again, while the other one waits."""
    leader, other = (json.loads((sharded / f"said.{rank}.json").read_text()) for rank in range(2))
    assert leader["raised"] == 0 < other["raised"]
    assert_same_run(sharded / "failing", alone / "ignoring")


def check_default_scope(sharded, alone):
    """Shards draw other noise for the weights, and the same for everything else."""
    found, expected = summary_of(sharded / "covered"), summary_of(alone / "covered")
    for name in ("scope", "epsilon", "dataset_size", "noise_multiplier"):
        assert found[name] == expected[name]
    lines = metrics_of(sharded / "covered")
    assert [line["step"] for line in lines if "test_accuracy_interval" in line] == [1, 2, 3]
    exact = dptrain.load(sharded / "covered").evaluate()["test_accuracy"]
    assert 0 < abs(found["test_accuracy"] - exact) < 2 * found["test_accuracy_interval"] < 0.25


def check_noise(sharded):
    """Each rank's shards have the accounted noise, and the two ranks' noise is independent."""
    for name in jobs.NOISY:
        weights, summary = load_file(sharded / name / "model.safetensors"), summary_of(sharded / name)
        shards = torch.cat([tensor.view(2, -1) for tensor in weights.values()], 1)
        deviation = summary["noise_multiplier"] * summary["sensitivity"]
        if name == "laplace":
            deviation *= math.sqrt(2)
        assert shards.std(1).tolist() == pytest.approx([deviation] * 2, rel=0.08)  # five standard errors
        assert abs(shards.corrcoef()[0, 1]) < 5 / math.sqrt(shards.shape[1])
        assert (shards.abs() < 1).float().mean() < 0.005, "some weights got no noise"


def check_stops_and_resumes(sharded, alone, cli):
    """Only the second rank got the signal."""
    for rank in range(2):
        said = json.loads((sharded / f"said.{rank}.json").read_text())
        assert all(said[key].startswith("Stopped after step 2 of 6") for key in ("stopped", "stopped_whole"))
    for folder in (sharded / "stopped_sharded", sharded / "stopped_whole", alone / "reference"):
        assert read_tensors(folder / "checkpoint.safetensors")[1]["steps"] == "2"
        assert cli("resume", folder).status == 0
    for folder in (sharded / "stopped_sharded", sharded / "stopped_whole", alone / "stopped_alone"):
        assert_same_run(folder, alone / "reference")


def check_refusals_and_charges(sharded):
    leader, other = (json.loads((sharded / f"said.{rank}.json").read_text()) for rank in range(2))
    for said in (leader, other):
        assert "already sharded" in said["sharded"] and "train.shard=true" in said["sharded"]
        assert "with its graph, is still held" in said["held"]
        assert "changed the parameter layer.bias" in said["forward"]
    assert "changed the parameter layer.bias" in leader["callback"]
    assert "another rank has stopped" in other["callback"]
    assert [path.parent.name for path in sharded.glob("refused/*/checkpoint.safetensors")] == ["callback"]
    assert other["charged"] == [1, 2, 3]


def check_kill(run, cli):
    assert Ledger(run / "ledger.jsonl").steps in (6, 9) and not (run / "summary.json").exists()
    result = cli("resume", run)
    assert "train.shard does nothing with one rank" in result.out
    summary = summary_of(run)
    assert 2.99 < summary["epsilon"] <= 3 and summary["steps"] == 17 and summary["test_accuracy"] > 0.5


def test_two_sharded_ranks_do_what_one_process_does(tmp_path, cli):
    alone = tmp_path  # the working folder
    sharded = tmp_path / "sharded"
    sharded.mkdir()
    tiny_lm.write_csv(alone / "table.csv", "aby", *([n, n % 7, int(n % 7 > n % 5)] for n in range(200)))
    commands = jobs.COMMANDS | language_jobs(alone)
    jobs.train_until_stopped("stopped_alone")  # which the ranks resume
    process = torchrun(2, jobs.__file__, str(alone), json.dumps(commands), cwd=sharded)
    try:
        modules = train_alone(alone, commands)  # while the ranks work
    finally:
        output = output_of(process)
    assert (sharded / "killed").exists(), output

    check_noiseless_runs(sharded, alone, commands)
    check_callers_modules(sharded, alone, modules)
    check_going_on_past_a_failing_row(sharded, alone)
    check_default_scope(sharded, alone)
    check_noise(sharded)
    check_refusals_and_charges(sharded)
    check_stops_and_resumes(sharded, alone, cli)
    check_kill(sharded / "killed", cli)


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_over_nccl_do_what_one_does(tmp_path):
    settings = [*jobs.STOPPED, "device=cuda"]
    sharded = torchrun(2, "-m", "dptrain", *settings, "train.shard=true", "hydra.run.dir=two", cwd=tmp_path)
    assert "sharded over 2 ranks" in output_of(sharded)
    dptrain.run([*settings, f"hydra.run.dir={tmp_path / 'one'}"])
    assert_same_run(tmp_path / "two", tmp_path / "one")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("compress.percentile=0.5", "compress.percentile"),
        ("compress=random compress.percentile=0.5", "compress=random"),
        ("compress=mask compress.path=mask.npz", "compress=mask"),
        ("optimizer=custom optimizer.target=own.py:make", "your own optimizer"),
        ("objective=meta", "objective=meta"),
        ("seed=0", "torchrun"),
    ],
)
def test_what_cannot_be_sharded_is_refused(cli, overrides, cause):
    assert_refused(cli("train.shard=true", *overrides.split()), "train.shard=true", cause)
    assert not list(Path().rglob("ledger.jsonl"))


def test_a_loop_of_ones_own_and_a_search_are_refused(cli):
    with pytest.raises(dptrain.DptrainError, match="your own optimizer or loop"):
        dptrain.steps("train.shard=true")
    assert_refused(cli("tune", "optimizer.lr=0.1,1", "train.shard=true"), "train.shard")


def test_a_rank_that_fails_inside_a_transfer_makes_no_further_collective(monkeypatch):
    made = []

    def all_gather(answers, own, group):
        made.append(own)
        for answer in answers:
            answer.copy_(own)

    def out_of_memory(number, asked):
        raise torch.OutOfMemoryError("no room")

    fake = SimpleNamespace(get_rank=lambda: 0, get_world_size=lambda: 2, all_gather=all_gather)
    monkeypatch.setattr(ranks, "distributed", fake)
    monkeypatch.setattr(ranks, "_new_group", lambda *_: None)
    monkeypatch.setattr(ranks.Distributed, "agree", lambda *_: True)
    joined = ranks.Distributed(torch.device("cpu"))
    with pytest.raises(torch.OutOfMemoryError):
        joined.offer(out_of_memory)(0)
    with pytest.raises(ranks.RankLostError, match="no room"):
        joined.highest()
    assert len(made) == 1
