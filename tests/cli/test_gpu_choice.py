"""Which GPU a process takes. torch.cuda is a mock here."""

import os
import runpy
import sys
from contextlib import ExitStack
from types import ModuleType, SimpleNamespace

import pytest
import torch

from dptrain.cli import gpus, launch
from dptrain.devices import choose_device
from dptrain.distributed import ranks, shards
from dptrain.errors import DptrainError, DptrainWarning, SettingError

JOBLIB = SimpleNamespace(_target_="hydra_plugins.hydra_joblib_launcher.joblib_launcher.JoblibLauncher")
LOCAL = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher"


@pytest.fixture
def machine(monkeypatch):
    state = SimpleNamespace(count=3, current=0, major=8)
    mocks = {
        "is_available": lambda: True,
        "device_count": lambda: state.count,
        "current_device": lambda: state.current,
        "set_device": lambda device: setattr(state, "current", getattr(device, "index", device)),
        "get_device_properties": lambda device: state,
        "_check_bf16_tensor_supported": lambda device: True,  # torch's test for emulation
    }
    for name, mock in mocks.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    monkeypatch.setattr(gpus, "gc", SimpleNamespace(collect=lambda: None))
    return state


def test_emulated_bf16_is_refused(machine):
    assert choose_device("cuda", "bf16") == torch.device("cuda:0")
    machine.major = 7  # a V100 or a T4
    assert torch.cuda.is_bf16_supported() and choose_device("cuda", "fp16").type == "cuda"
    with pytest.raises(SettingError, match=r"bf16: this GPU lacks it; use device\.precision=fp16"):
        choose_device("auto", "bf16")


@pytest.mark.parametrize(
    ("ranks", "local_rank", "expected"), [(None, None, 2), (1, 0, 2), (2, 0, 0), (2, 1, 1), (None, 1, 1)]
)
def test_a_callers_gpu_is_kept_unless_ranks_share_the_machine(
    machine, monkeypatch, ranks, local_rank, expected
):
    for name, value in {"LOCAL_WORLD_SIZE": ranks, "LOCAL_RANK": local_rank}.items():
        if value is not None:
            monkeypatch.setenv(name, str(value))
    torch.cuda.set_device(2)
    assert choose_device("auto").index == machine.current == expected


def test_a_card_that_torch_has_no_kernels_for_is_passed_over(machine, monkeypatch):
    said = "CUDA error: no kernel image is available for execution on the device"

    def fail(*_, **__):
        raise RuntimeError(said)

    machine.name = "GTX 1080"
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.warns(DptrainWarning, match="no kernels for this GPU, a GTX 1080, so this runs on the CPU"):
        assert choose_device("auto") == torch.device("cpu")
    with pytest.raises(SettingError, match=r"no kernels for this GPU.*device=cpu"):
        choose_device("cuda")
    said = "CUDA error: out of memory"
    assert choose_device("auto").type == "cuda"


def test_a_torch_without_distributed_imports_and_refuses_several_ranks(monkeypatch):
    bare = ModuleType("torch.distributed")
    bare.is_available = lambda: False
    monkeypatch.setitem(sys.modules, "torch.distributed", bare)
    monkeypatch.setattr(torch, "distributed", bare)
    runpy.run_path(shards.__file__)
    joined = runpy.run_path(ranks.__file__)["joined"]
    with joined(torch.device("cpu")) as alone:
        assert alone.count == 1
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(DptrainError, match="cannot run several ranks"), joined(torch.device("cpu")):
        pass


def test_a_rank_without_a_gpu_is_refused(machine, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3")
    with pytest.raises(SettingError, match="4 ranks need a GPU each, and this machine has 3"):
        choose_device("cuda")


def test_jobs_that_run_together_get_different_gpus_and_a_free_one_is_taken_first(machine, tmp_path):
    def begin(job, device="auto"):
        job.enter_context(gpus.own_gpu(tmp_path, JOBLIB, device))
        return choose_device(device).index

    with ExitStack() as long, ExitStack() as short:
        assert [begin(long), begin(long, "cpu"), begin(short), begin(long, "cuda")] == [0, None, 1, 2]
        short.close()
        assert [begin(long) for _ in range(4)] == [1, 0, 1, 2]


def test_a_sweeps_job_trains_on_the_gpu_that_it_was_given(machine, cli, tmp_path, monkeypatch):
    taken = []
    monkeypatch.setattr(launch, "_train", lambda *_: taken.append(choose_device("auto").index) or {})
    with gpus.own_gpu(tmp_path / "sweep", JOBLIB, "auto"):  # another job of this sweep is running
        machine.current = 0
        cli("-m", "seed=1,2", "hydra.sweep.dir=sweep", "hydra.job.chdir=true")
    assert taken == [1, 1]


@pytest.mark.parametrize("visible", [None, "2,3", ""])
@pytest.mark.parametrize(("wanted", "shown"), [(None, ""), (1, "0"), (0, "")])
def test_submitit_locals_jobs_see_the_commands_gpus(tmp_path, monkeypatch, visible, wanted, shown):
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    launcher = SimpleNamespace(_target_=LOCAL, gpus_per_node=wanted)
    gpus.offer_gpus(launcher)
    os.environ["CUDA_VISIBLE_DEVICES"] = shown
    with gpus.own_gpu(tmp_path, launcher, "cpu"):
        assert os.environ.get("CUDA_VISIBLE_DEVICES") == ("" if wanted == 0 else visible)
