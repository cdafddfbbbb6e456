"""Small datasets and problems for the tests of objective=meta."""

from dataclasses import asdict

import torch
from torch import nn

from dptrain.config import Config
from dptrain.config.parsed import ParsedSettings
from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.data.rows import INPUT, Rows, Stored
from dptrain.data.source import EncodedSource
from dptrain.data.survey import Unsurveyed
from dptrain.models import build_model
from dptrain.models.model import Model
from dptrain.objectives.objective import Setup
from dptrain.training.stages.specify_run import checked_objective

CPU = torch.device("cpu")
SETTINGS = {"ways": 3, "shots": 2, "test_tasks": 12, "inner_steps": 2, "inner_lr": 0.15, "cg_steps": 2}
PRUNING = {"kernel_budget": 0.3, "prune_start": 0.2, "prune_end": 0.6, "budget_penalty": 1.0}


def configured(**settings):
    return Config(objective={"kind": "meta"} | SETTINGS | settings, model=ModelConfig("conv4", width=4))


def objective_of(config):
    return checked_objective(ParsedSettings(asdict(config), config))


def as_tasks(source, config):
    return objective_of(config).as_units(Unsurveyed.without_questions(source), config.dataset).under({})


def images(counts=(12,) * 8, test=True):
    """Noisy copies of one pattern a class. A pixel holds the row's number, from 500 in the test set."""
    generator = torch.Generator().manual_seed(0)
    patterns = torch.randn(len(counts), 1, 8, 8, generator=generator)
    targets = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    targets = targets[torch.randperm(len(targets), generator=generator)]

    def split(first):
        values = patterns[targets] + 0.3 * torch.randn(len(targets), 1, 8, 8, generator=generator)
        values[:, 0, 0, 0] = (first + torch.arange(len(targets))) / 1000
        return Rows.of(Stored(values), targets)

    names = [f"class{number}" for number in range(len(counts))]
    return EncodedSource(split(0), split(500) if test else None, Encoding([1, 8, 8], names))


def row_numbers(split):
    return (split.take(torch.arange(len(split)))[INPUT][:, 0, 0, 0] * 1000).round().long()


def problem_for(config, module=None, source=None, folder=None):
    tasks = as_tasks(source or images(), config)
    encoding = tasks.fit(None)
    torch.manual_seed(0)
    model = module or build_model(config.model, encoding, training=True)
    model = Model(model) if isinstance(model, nn.Module) else model
    by_person = config.dataset.user is not None
    setup = Setup(model, encoding, *tasks.encode(encoding), CPU, by_person=by_person, folder=folder)
    return objective_of(config).problem(setup)


def first_tasks(problem, count):
    """A batch whose tensors are shaped [tasks, rows, ...]."""
    rows = (problem.rows.users < count).nonzero()[:, 0]
    return {name: values.unflatten(0, (count, -1)) for name, values in problem.rows.take(rows).items()}


def flat(gradients):
    return torch.cat([gradient.dense().flatten(1) for gradient in gradients], dim=1)


def trainable(problem):
    return {name: value for name, value in problem.module.named_parameters() if value.requires_grad}
