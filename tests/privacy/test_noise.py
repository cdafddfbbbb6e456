import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import stats
from support import config_of, flat_weights, trainer_of
from torch import nn

from dptrain.privacy import noise
from dptrain.privacy.inverse_cdf import GAUSSIAN
from dptrain.privacy.randomness import BLOCK, Keystream, SecretGenerators, new_key
from dptrain.privacy.statistics import Statistics


def stream(purpose="test"):
    return Keystream(new_key(0), purpose)


def draws(source, steps, size):
    totals = torch.zeros(steps, size)
    for total in totals:
        source.add_to(total, torch.tensor(1.0))
    return totals


def test_a_key_is_32_fresh_bytes_of_the_operating_system():
    # In a process of its own, since conftest.py seeds the keys of this one.
    program = (
        "import os; from dptrain.privacy.randomness import new_key; "
        "os.urandom = lambda count: bytes(range(count)); print(new_key().hex())"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == bytes(range(32)).hex()


def test_keys_purposes_and_blocks_never_repeat():
    assert new_key() != new_key()
    words = torch.cat(
        [stream("a").words(3 * BLOCK), stream("b").words(BLOCK), Keystream(new_key(), "a").words(BLOCK)]
    )
    assert len(words.unique()) == len(words)


def test_banded_noise_is_white_after_the_strategy_matrix():
    strategy = sum(c * np.eye(60, k=-j) for j, c in enumerate([1, 1 / 2, 3 / 8, 5 / 16]))
    added = draws(noise.Banded(noise.Independent(stream(), GAUSSIAN), 4), 60, 20_000).numpy()
    np.testing.assert_allclose(np.cov(strategy @ added) / np.sum(strategy[:, 0] ** 2), np.eye(60), atol=0.04)
    assert added[30:].var() == pytest.approx(noise.banded_variance(4), rel=0.02)


def test_zero_gradients_move_the_weights_by_the_noise_over_the_batch_size():
    config = config_of(
        "train.batch_size=32", "clip.norm=2", "noise.multiplier=1.1", "optimizer.lr=1", "optimizer.momentum=0"
    )
    trainer = trainer_of(
        config, nn.Linear(25_000, 4, bias=False), torch.zeros(64, 25_000), torch.zeros(64).long(), outputs=4
    )
    before = flat_weights(trainer)
    trainer.step()
    assert (flat_weights(trainer) - before).std() == pytest.approx(0.06875, rel=0.01)


@pytest.mark.parametrize("clip", ["global", "per_layer", "automatic", "adaptive", "value"])
def test_an_empty_batch_is_a_noised_step(clip):
    config = config_of(
        f"clip={clip}", "dataset.size=1000000", "train.batch_size=1", "train.steps=2", "noise.multiplier=1"
    )
    trainer = trainer_of(config, nn.Linear(4, 3), torch.zeros(20, 4), torch.zeros(20).long())
    trainer.problem.module.register_forward_pre_hook(lambda *_: pytest.fail("a unit was drawn"))
    before = flat_weights(trainer)
    trainer.step()
    assert trainer.steps_done == 1
    assert (flat_weights(trainer) != before).all()


def test_dropout_is_keyed_by_more_than_a_seed():
    with SecretGenerators(stream(), torch.device("cpu")).in_use():
        keyed = torch.rand(10_000)
        torch.manual_seed(torch.initial_seed())
        assert not torch.equal(keyed[:4], torch.rand(4))
    assert stats.kstest(keyed.numpy(), "uniform").pvalue > 0.01


def test_statistics_get_the_noise_of_their_share_and_cannot_overspend():
    statistics = Statistics(3.0, stream())
    assert statistics.release(np.zeros(50_000), 2.0, 0.25).std() == pytest.approx(12, rel=0.02)
    with pytest.raises(RuntimeError, match="budget left"):
        statistics.release(np.zeros(1), 1.0, 0.76)
