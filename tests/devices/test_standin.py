"""The stand-in's own rules. Under the `cuda` marker, the same cases show whether they are CUDA's."""

import pytest
import standin
import torch
from runner import Runner
from torch import nn

only_the_standin = pytest.mark.parametrize("device", [standin.NAME])

WAITS = {
    "item": lambda x, ids: x.sum().item(),
    "bool": lambda x, ids: bool(x.any()),
    "tolist": lambda x, ids: x.tolist(),
    "cpu": lambda x, ids: x.cpu(),
    "equal": lambda x, ids: torch.equal(x, x + 1),
    "nonzero": lambda x, ids: x.nonzero(),
    "unique": lambda x, ids: ids.unique(),
    "unique_consecutive": lambda x, ids: ids.unique_consecutive(),
    "bincount": lambda x, ids: ids.bincount(),
    "mask": lambda x, ids: x[x > 0],
    "masked_select": lambda x, ids: x.masked_select(x > 0),
    "values into a mask": lambda x, ids: x.__setitem__(x[:, 0] < 9, x + 1),
    "repeat_interleave": lambda x, ids: ids.repeat_interleave(ids),
    "new tensor": lambda x, ids: torch.tensor([1.0], device=x.device),
    "blocking copy": lambda x, ids: torch.ones(3).to(x.device),
    "CPU index": lambda x, ids: x[torch.tensor([0, 1])],
    "list index": lambda x, ids: x[[0, 1]],
}
GOES_ON = {
    "arithmetic": lambda x, ids: (x @ x.T).softmax(1) * torch.tensor(2.0),
    "index": lambda x, ids: x[ids],
    "number into a mask": lambda x, ids: x.__setitem__(x > 0, 0.0),
    "repeat_interleave": lambda x, ids: ids.repeat_interleave(ids, output_size=2),
    "copy": lambda x, ids: torch.ones(3).to(x.device, non_blocking=True),
}


def tensors(device):
    return torch.randn(3, 4).to(device), torch.tensor([0, 2]).to(device)


def those_that_wait(device):
    found = []
    for kind, cases in (("waits", WAITS), ("goes on", GOES_ON)):
        for name, case in cases.items():
            runner, arguments = Runner(device), tensors(device)
            with runner.watching():
                case(*arguments)
            found += [(kind, name)] * bool(runner.syncs)
    return found


def test_what_makes_the_host_wait(there):
    assert there(those_that_wait) == [("waits", name) for name in WAITS]


def mix_devices(device):
    x, ids = tensors(device)
    for mixed in (
        lambda: x + torch.ones(4),
        lambda: torch.cat([x, x.cpu()]),
        lambda: x.index_select(0, ids.cpu()),
        lambda: torch.tensor(1.0).add_(x.sum()),
        lambda: x.cpu()[ids],
    ):
        with pytest.raises(RuntimeError, match="device"):
            mixed()


def test_devices_do_not_mix(there):
    there(mix_devices)


def break_each_rule(device):
    x, ids = tensors(device)
    with pytest.raises(TypeError, match="float64"):
        x.double()
    layer = nn.GRU(4, 2).to(device)
    with pytest.raises(RuntimeError, match="training mode"):
        layer.eval()(x)[0].sum().backward()
    with pytest.raises(RuntimeError, match="derivative"):
        torch.autograd.grad(layer.train()(x)[0].sum(), layer.weight_ih_l0, create_graph=True)
    for after_a_bad_index in (lambda: x[ids + 1], x.cpu):
        with pytest.raises(RuntimeError, match="device-side assert"):
            after_a_bad_index()


@only_the_standin
def test_the_limits_of_a_mac_of_cudnn_and_of_an_assert(there):
    there(break_each_rule)
