import pytest
import torch
from meta_examples import PRUNING, configured, first_tasks, problem_for, trainable
from torch import nn

from dptrain.data.rows import INPUT, TARGET
from dptrain.errors import DptrainError
from dptrain.objectives.meta.gates import Gated
from dptrain.objectives.meta.implicit import inner_loop
from dptrain.objectives.meta.task_settings import MetaSettings


def gated(**settings):
    torch.manual_seed(0)
    module = Gated(nn.Sequential(nn.Conv2d(4, 5, 3)), MetaSettings(**PRUNING | settings, gate_scale=2.0))
    module.begin_step(20, 100)
    return module


def open_kernels(state):
    return torch.cat([value.flatten(2).any(2).flatten() for value in state.values() if value.ndim == 4])


def test_weights_take_the_hard_mask_and_gates_the_sigmoid_slope():
    module, inputs = gated(), torch.randn(2, 4, 5, 5)
    module.gates.data.normal_()
    layer, mask = module.network[0], (module.gates > 0).view(5, 4, 1, 1)
    module(inputs).square().sum().backward()

    pruned = (layer.weight * mask).detach().requires_grad_()
    nn.functional.conv2d(inputs, pruned, layer.bias).square().sum().backward()
    soft = (2 * module.gates).sigmoid()
    torch.testing.assert_close(layer.weight.grad, pruned.grad * mask)
    along = (pruned.grad * layer.weight).sum((2, 3)).flatten()
    torch.testing.assert_close(module.gates.grad, along * 2 * soft * (1 - soft))


@pytest.mark.parametrize(("open_gates", "step", "ramp"), [(20, 20, 1 / 40), (20, 59, 1.0), (2, 39, 0.5)])
def test_the_penalty_ramps_and_pulls_towards_the_budget_from_both_sides(open_gates, step, ramp):
    module = gated(budget_penalty=3.0, gate_l1=0.01)
    module.gates.data[open_gates:] *= -1
    module.begin_step(step, 100)
    soft = (2 * module.gates).sigmoid()
    share = ramp * 3 * 2 * (open_gates / 20 - 0.3) * 2 * soft * (1 - soft) / 20
    torch.testing.assert_close(module.penalty_gradient(), share + 0.01 * 2 * module.gates.sign() / 20)


def test_gates_adapt_within_a_task_only_while_selecting():
    problem = problem_for(configured(**PRUNING))
    learner, count = problem.engine.learner, len(problem.module.gates)
    for step, moves in ((1, False), (2, True), (5, True), (6, False)):
        problem.begin_step(step, 10)
        tasks = first_tasks(problem, 1)
        loss = learner.loss(tasks[INPUT], tasks[TARGET])
        change = inner_loop(loss, learner.start(1), problem.engine.settings) - learner.start(1)
        gradient = problem.engine(tasks)[list(trainable(problem)).index("gates")].dense()
        assert change[0, :count].any() == gradient.any() == moves


@pytest.mark.parametrize("steps", [[0], [0, 1], range(10), [0, 9]])
def test_every_run_saves_a_model_within_the_budget(steps):
    problem = problem_for(configured(**PRUNING | {"prune_end": 1.0}))
    for step in steps:
        problem.begin_step(step, steps[-1] + 1)
    kept = open_kernels(problem.export())
    assert kept.sum() == int(0.3 * 52)
    assert problem.other_metrics()["kernels_kept"] == kept.sum().item() / 52
    assert open_kernels(problem.module.state_dict()).all()  # exporting changed nothing


def test_a_resumed_run_keeps_its_gates_and_its_mask():
    first = problem_for(configured(**PRUNING))
    for step in (2, 6):
        first.begin_step(step, 10)
        first.module.gates.data.normal_()
        resumed = problem_for(configured(**PRUNING))
        resumed.module.load_state_dict(first.module.state_dict())
        for problem in (first, resumed):
            problem.begin_step(step + 1, 10)
        torch.testing.assert_close(resumed.module.state_dict(), first.module.state_dict())
        assert resumed.module.selecting == (step == 2)


def test_a_budget_without_convolutions_is_refused():
    with pytest.raises(DptrainError, match="no convolution"):
        problem_for(configured(**PRUNING), nn.Sequential(nn.Flatten(), nn.Linear(64, 3)))
