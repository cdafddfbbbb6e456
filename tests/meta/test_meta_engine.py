import pytest
import torch
from meta_examples import CPU, PRUNING, configured, first_tasks, flat, problem_for, trainable
from torch import nn

from dptrain.data.encoding import Encoding
from dptrain.data.rows import INPUT, TARGET, Rows, Stored
from dptrain.data.source import EncodedSource
from dptrain.errors import DptrainError
from dptrain.findings.about_objectives import TasksNotVectorised
from dptrain.gradients.engine import indexed
from dptrain.models.model import Model
from dptrain.privacy.clipping import Global, Space

BOUND = 0.01


def selecting(**settings):
    problem = problem_for(configured(**PRUNING, **settings))
    problem.begin_step(3, 10)
    problem.module.gates.data[::3] *= -1
    return problem


def clipped_sum(problem, tasks):
    parameters = trainable(problem)
    space = Space(2, tuple(parameters), 1, CPU)
    clipped = Global(BOUND).clip(problem.engine(tasks), [None] * len(parameters), torch.tensor(BOUND), space)
    totals = [torch.zeros_like(value) for value in parameters.values()]
    for gradient, weights, total in zip(clipped.gradients, clipped.weights, totals, strict=True):
        gradient.add_to(total, weights)
    return torch.cat([total.flatten() for total in totals])


HOSTILE = {
    "huge": lambda x, y: (x * 1e6, y),
    "overflowing": lambda x, y: (x * 1e38, y),
    "nan": lambda x, y: (x * torch.nan, y),
    "blank": lambda x, y: (x * 0, y),
    "nearly blank": lambda x, y: (x * 1e-4, y),
    "one class": lambda x, y: (x, y * 0),
    "contradictory": lambda x, y: (x, y.roll(1)),
}


@pytest.mark.parametrize("at_once", [1, 8])
@pytest.mark.parametrize("kind", HOSTILE)
def test_one_hostile_task_moves_the_clipped_sum_by_the_bound_at_most(kind, at_once):
    problem = selecting(head="learned", cg_steps=3, cg_tolerance=0.3)
    problem.engine.at_once = at_once
    tasks = first_tasks(problem, 4)
    without = clipped_sum(problem, indexed(tasks, slice(1, None)))
    tasks[INPUT][0], tasks[TARGET][0] = HOSTILE[kind](tasks[INPUT][0], tasks[TARGET][0])
    moved = (clipped_sum(problem, tasks) - without).norm()
    assert without.norm() > BOUND  # so that losing or changing the other tasks would show
    assert moved <= BOUND * 1.001
    if kind in ("huge", "one class", "contradictory"):
        assert moved >= BOUND * 0.999


def test_vectorised_tasks_match_single_ones_and_nothing_is_kept():
    problem = selecting()
    before = {name: value.clone() for name, value in problem.module.state_dict().items()}
    tasks = first_tasks(problem, 3)
    assert problem.engine.at_once >= 3
    together = flat(problem.engine(tasks))
    for task in (2, 0, 1):
        alone = flat(problem.engine(indexed(tasks, slice(task, task + 1))))[0]
        assert (together[task] - alone).norm() < 1e-3 * alone.norm()
    torch.testing.assert_close(problem.module.state_dict(), before, rtol=0, atol=0)
    assert all(value.grad is None for value in problem.module.parameters())


class Odd(nn.Module):
    def __init__(self, act=torch.tanh):
        super().__init__()
        self.unused, self.frozen = nn.Linear(2, 2), nn.Linear(64, 5).requires_grad_(False)
        self.body, self.head, self.act = nn.Linear(5, 5), nn.Linear(5, 3), act
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        if (
            self.act is not torch.tanh and x.abs().max() > 100
        ):  # not on the synthetic rows of the start-up check
            self.seen += 1
        return self.head(self.act(self.body(self.frozen(x.flatten(1)))))


def test_unused_parameters_get_zeros_and_frozen_ones_no_entry():
    problem = problem_for(configured(), Odd())
    gradients = dict(zip(trainable(problem), problem.engine(first_tasks(problem, 2)), strict=True))
    assert {name.split(".")[1] for name in gradients} == {"unused", "body"}
    assert not gradients["network.unused.weight"].dense().any()
    assert gradients["network.body.weight"].dense().all()


def test_a_model_that_branches_runs_in_a_loop_and_cannot_write_to_its_buffers():
    module = Odd(torch.sin)
    problem = problem_for(configured(), module)
    tasks = first_tasks(problem, 2)
    problem.engine(tasks | {INPUT: tasks[INPUT] * 1000})
    assert module.seen == 0
    assert TasksNotVectorised in map(type, problem.findings)


def test_a_model_without_second_derivatives_is_refused_unless_first_order():
    with pytest.raises(DptrainError, match="first_order=true"):
        problem_for(configured(), Odd(nn.functional.hardsigmoid))
    problem_for(configured(first_order=True), Odd(nn.functional.hardsigmoid))


def test_frozen_features_give_the_gradient_of_the_whole_model():
    torch.manual_seed(0)
    body, head = nn.Sequential(nn.Flatten(), nn.Linear(64, 6)).requires_grad_(False), nn.Linear(6, 3)
    whole = problem_for(configured(), nn.Sequential(body, head))
    split = problem_for(configured(), Model(nn.Sequential(body, head), body, head))
    tasks = first_tasks(whole, 2)
    torch.testing.assert_close(flat(split.engine(tasks)), flat(whole.engine(tasks)))
    assert split.export().keys() == whole.export().keys()


def test_attention_and_dropout_give_a_repeatable_gradient():
    layers = nn.Flatten(1, 2), nn.TransformerEncoderLayer(8, 2, 8, 0.5, batch_first=True), nn.Flatten()
    problem = problem_for(configured(), nn.Sequential(*layers, nn.Linear(64, 3)))
    problem.module.train()
    first, again = (flat(problem.engine(first_tasks(problem, 2))) for _ in range(2))
    assert first.any()
    assert torch.equal(first, again)


def token_tasks(largest):
    tokens = torch.arange(96 * 2).view(96, 2) * 7 % (largest + 1)
    rows = Rows.of(Stored(tokens), torch.arange(96) % 8)
    torch.manual_seed(0)
    module = nn.Sequential(nn.Embedding(5, 4), nn.Flatten(), nn.Linear(8, 3))
    source = EncodedSource(rows, None, Encoding([2], list("abcdefgh"), tokens=0))
    return problem_for(configured(head="learned"), module, source)


def test_a_token_outside_the_table_reaches_no_other_task():
    problem = token_tasks(4)
    tasks = first_tasks(problem, 4)
    without = clipped_sum(problem, indexed(tasks, slice(1, None)))
    tasks[INPUT][0] += 5
    assert problem.engine.at_once >= 4 and without.norm() > BOUND
    torch.testing.assert_close(clipped_sum(problem, tasks), without)


def test_a_token_that_no_table_has_is_refused():
    with pytest.raises(DptrainError, match="token outside the model's 5 embeddings"):
        token_tasks(5)
