import pytest
import torch
from support import config_of, flat_weights, metrics_of, trainer_of, weights_of
from torch import nn

from dptrain.config.schema import OptimizerConfig
from dptrain.training.optimizers import learning_rate


def trainer(*overrides, width=4):
    config = config_of("train.batch_size=4", "noise.multiplier=2", "train.steps=8", *overrides)
    return trainer_of(config, nn.Linear(width, 3, bias=False), torch.zeros(8, width), torch.zeros(8).long())


def test_schedules_warm_up_then_fall():
    def rates(schedule):
        return [
            learning_rate(OptimizerConfig(lr=2, schedule=schedule, warmup_steps=2), step, 5)
            for step in range(5)
        ]

    assert rates("constant") == [1, 2, 2, 2, 2]
    assert rates("cosine") == pytest.approx([1, 2, 2, 1.5, 0.5])
    assert rates("linear") == pytest.approx([1, 2, 2, 4 / 3, 2 / 3])


@pytest.mark.parametrize("kind", ["mean", "ema"])
def test_averages(kind):
    built = trainer(f"average={kind}", "average.start=0.5" if kind == "mean" else "average.decay=0.3")
    history = [flat_weights(built)]
    for _ in range(8):
        built.step()
        history.append(flat_weights(built))
    expected = history[0]
    for step, weights in enumerate(history[1:]):
        expected = weights.lerp(expected, min(0.3, (1 + step) / (10 + step)))
    with built.averaged_weights():
        torch.testing.assert_close(
            flat_weights(built), torch.stack(history[5:]).mean(0) if kind == "mean" else expected
        )
    assert torch.equal(flat_weights(built), history[-1])


def test_the_average_is_what_is_evaluated_and_saved(cli, tmp_path):
    for name in ("none", "mean"):
        cli(
            f"average={name}",
            "train.steps=12",
            "noise.multiplier=2",
            "privacy.insecure_seed=0",
            f"hydra.run.dir={name}",
        )
    assert not torch.equal(weights_of(tmp_path / "none"), weights_of(tmp_path / "mean"))
    assert (
        f'"test_loss": {metrics_of(tmp_path / "mean")[-1]["test_loss"]}'[:18] in cli("evaluate", "mean").out
    )


@pytest.mark.parametrize("extra", ["seed=0", "noise=laplace", "noise.decay=exp", "train.microbatches=2"])
def test_adam_bc_takes_the_noise_out_of_the_second_moment(extra):
    moments = []
    for kind in ("adam", "adam_bc"):
        built = trainer(extra, f"optimizer={kind}", width=10_000)
        for _ in range(8):
            built.step()
        moments.append(built.optimization.optimizer.state[built.parameters[0]]["exp_avg_sq"].mean())
    assert abs(moments[1]) < 0.02 * moments[0]


def test_adamw_decays_the_weights_apart_from_the_gradient():
    built = trainer("optimizer=adamw", "optimizer.lr=0.1", "optimizer.weight_decay=0.5", "noise.multiplier=0")
    before = flat_weights(built)
    built.step()
    torch.testing.assert_close(flat_weights(built), 0.95 * before)


@pytest.mark.parametrize(
    ("overrides", "penalty"),
    [
        ([], 0.5),  # the variance is (2 / 4)^2 / 8, far past the point where it acts in full
        (["clip.norm=0.1"], 0.05),
        (["optimizer.weight_decay=0.25"], 0.75),
        (["noise.multiplier=0.004"], 0.5 / 16),  # (0.004 / 4)^2 / 8 is a sixteenth of that point
        (["noise.multiplier=0.004", "train.steps=16"], 0.5 / 32),
        (["noise.multiplier=0"], 0),
    ],
)
def test_shrinkage_is_a_weight_decay_that_follows_the_noise(overrides, penalty):
    built = trainer("optimizer=adam", "optimizer.shrinkage=0.5", *overrides)
    assert built.optimization.optimizer.param_groups[0]["weight_decay"] == pytest.approx(penalty)


def test_the_bound_the_noise_and_the_sparsity_are_logged(cli, tmp_path):
    cli(
        "clip=adaptive",
        "noise.decay=time",
        "noise.multiplier=2",
        "compress.percentile=0.1",
        "train.epochs=2",
        "hydra.run.dir=run",
    )
    first, last = metrics_of(tmp_path / "run")
    assert first["clip_norm"] != last["clip_norm"]
    assert first["noise_multiplier"] > last["noise_multiplier"]
    assert (last["share_kept"], last["update_bytes"]) == (0.1, 4 * 65 + 82)
