"""Deferred tensors act as the tensors that they stand for, and hold no values."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from dptrain.deferred import Deferred, copies_made_at_once, deferred, fetched
from dptrain.gradients.forms.combining import combine
from dptrain.gradients.forms.outer import Outer, Rewritten
from dptrain.runs.tensor_files import read_tensors, write_tensors


@pytest.fixture
def source():
    return torch.arange(12.0).view(3, 4)


@pytest.mark.parametrize(
    "operation",
    [
        lambda t: t.T[1:].contiguous(),
        lambda t: t.expand(2, 3, 4).reshape(-1),
        lambda t: t.split(3, 1)[1].to(torch.bfloat16),
        lambda t: t.data.clone().T.mul_(2),
        lambda t: torch.cat([t, t.new_ones(1, 4)]) @ torch.zeros_like(t).T,
        lambda t: torch.tensor(t.tolist()) + torch.from_numpy(t.numpy()),
        lambda t: torch.view_as_complex(t.view(3, 2, 2)).conj() * 1j,
        lambda t: torch.view_as_complex(t.view(3, 2, 2)).conj().imag + 1,
        torch.inference_mode()(lambda t: t.detach()[1] + 1),
        copy.deepcopy,
    ],
)
def test_it_gives_what_the_tensor_gives(source, operation):
    torch.testing.assert_close(
        fetched(operation(deferred(source, lambda: source))), operation(source.clone())
    )
    assert source.sum() == 66


def test_autograd_and_autocast_keep_no_values_until_the_backward_pass(source):
    fetches = []
    weight, rows = deferred(source, lambda: fetches.append(1) or source), torch.ones(2, 4, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        output = F.linear(rows, weight)
    assert len(fetches) == 1
    output.sum().backward()
    assert len(fetches) == 2 and rows.grad[0].tolist() == source.sum(0).tolist()


def test_a_write_is_counted_and_reaches_its_views_but_not_the_source_or_earlier_copies(source):
    weight = deferred(source, lambda: source)
    view, before, version = weight.T, weight.clone(), weight._version
    weight[0].zero_()
    assert weight._version > version
    assert (view.sum(), before.sum(), source.sum()) == (60, 66, 66)


def test_copies_that_are_kept_do_not_follow_the_source(source):
    weight, file = deferred(source, lambda: source), io.BytesIO()
    with copies_made_at_once():
        kept = weight.clone()
    torch.save(weight, file)
    source.zero_()
    assert kept.sum() == torch.load(io.BytesIO(file.getvalue())).sum() == 66


def test_a_file_written_one_tensor_at_a_time_reads_like_any_other(tmp_path, source):
    tensors = {
        "flags": torch.tensor([True, False, True]),
        "weight": source.T,
        "count": torch.tensor(7),
        "nothing": torch.zeros(0, 2),
        "phases": torch.ones(1, dtype=torch.complex64),
        "größe": source.bfloat16()[0, :3],
    }
    write_tensors(tmp_path / "file", tensors | {"weight": deferred(source, lambda: source).T}, {"steps": "3"})
    torch.testing.assert_close(load_file(tmp_path / "file"), tensors)
    lazy, metadata = read_tensors(tmp_path / "file", lazily=True)
    assert metadata == {"format": "pt", "steps": "3"} and isinstance(lazy["weight"], Deferred)
    torch.testing.assert_close({name: fetched(tensor) for name, tensor in lazy.items()}, tensors)


def test_a_sharded_models_long_rows_keep_their_factors_and_give_the_same_numbers():
    factors = torch.randn(2, 3, 1, 150, 320)
    written, kept = (combine([Outer(*factors, torch.Size([320, 320]))], sharded) for sharded in (False, True))
    assert isinstance(kept, Rewritten) and kept.nbytes < written.nbytes
    assert torch.equal(kept.squared_norms(), written.squared_norms())
    sums = torch.zeros(2, 320, 320)
    for form, total in zip((written, kept), sums, strict=True):
        form.add_to(total, torch.tensor([1.0, 0.0, 2.0]))
    assert torch.equal(*sums)
