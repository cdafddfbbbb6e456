"""The products that give norms and weighted sums."""

import pytest
import torch

from dptrain.privacy.contribution import Dense


@pytest.mark.parametrize("threads", [1, 4, 7])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_a_written_out_sum_is_the_same_on_any_number_of_threads(threads, order, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    values, weights, total = (
        torch.randn(5, 6, 3, 2).to(memory_format=order),
        torch.rand(5),
        torch.ones(6, 3, 2),
    )
    Dense(values).add_to(total, weights)
    torch.testing.assert_close(total, 1 + torch.tensordot(weights, values, 1))
