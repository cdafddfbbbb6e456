"""Shared by the tests: trainers built from overrides, and readers of a run's files."""

import json
from functools import cache

import torch
from safetensors.torch import load_file

from dptrain.config.composition import composed
from dptrain.config.loading import parse
from dptrain.config.parsed import ParsedSettings
from dptrain.data.encoding import Encoding
from dptrain.data.rows import Rows, Stored
from dptrain.distributed.ranks import Ranks
from dptrain.models.preparation import prepare_model
from dptrain.objectives import build_objective
from dptrain.privacy.randomness import new_key
from dptrain.releases.planning import make_plan
from dptrain.training.stages.build_trainer import make_setup, make_trainer
from dptrain.training.trainer import Segment


@cache
def _settings(overrides):
    return composed(list(overrides))[0]


def settings_of(*overrides):
    return ParsedSettings.of(_settings(overrides))


def config_of(*overrides):
    return parse(_settings(overrides))


def trainer_of(
    config, module, inputs, targets, *, users=None, outputs=3, noise=True, ranks=None, device="cpu", seed=0
):
    tokens = None if inputs.is_floating_point() else 0
    encoding = Encoding(list(inputs.shape[1:]), [str(n) for n in range(outputs)], tokens, array_form="floats")
    rows = Rows.of(Stored(inputs), targets, users)
    plan = make_plan(config, config.dataset.size or rows.units)
    model = prepare_model(config.model, encoding, config.seed, module).model
    setup = make_setup(config, plan, model, encoding, rows, None, torch.device(device))
    segment = Segment(0, plan.steps, new_key(seed, "shared"), new_key(seed) if noise else None)
    return make_trainer(config, build_objective(config.objective), plan, setup, segment, ranks or Ranks())


def flat_weights(trainer):
    return torch.cat([parameter.detach().reshape(-1) for parameter in trainer.parameters])


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def metrics_of(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def weights_of(folder):
    return torch.cat(
        [tensor.float().flatten() for _, tensor in sorted(load_file(folder / "model.safetensors").items())]
    )


def assert_refused(result, *words):
    assert result.status != 0
    assert "Traceback" not in result.err and "Error executing job" not in result.err
    assert 1 <= len(result.err.strip().splitlines()) <= 2, result.err
    for word in words:
        assert word in result.err, result.err
