import pytest
import torch
from torch import nn

from dptrain.objectives.meta.implicit import inner_loop, meta_gradient
from dptrain.objectives.meta.learner import Learner
from dptrain.objectives.meta.task_settings import MetaSettings


@pytest.mark.parametrize(("damping", "first_order"), [(0.0, False), (0.7, False), (0.0, True)])
def test_matches_the_closed_form_on_a_quadratic(damping, first_order):
    torch.manual_seed(0)
    root = torch.randn(2, 6, 6, dtype=torch.float64)
    centre, goal, start = torch.randn(3, 2, 6, dtype=torch.float64)
    hessian, eye, proximal = root @ root.mT / 6, torch.eye(6, dtype=torch.float64), 2.0
    settings = MetaSettings(
        inner_steps=150,
        inner_lr=0.15,
        proximal=proximal,
        cg_steps=6,
        cg_damping=damping,
        first_order=first_order,
    )
    found = meta_gradient(
        lambda w: torch.einsum("ti,tij,tj->t", w - centre, hessian, w - centre) / 2,
        lambda w: (w - goal).square().sum(1) / 2,
        start,
        settings,
    )
    best = torch.linalg.solve(
        hessian + proximal * eye, (hessian @ centre[..., None])[..., 0] + proximal * start
    )
    system = eye.expand(2, 6, 6) if first_order else (1 + damping) * eye + hessian / proximal
    torch.testing.assert_close(found, torch.linalg.solve(system, best - goal), rtol=1e-8, atol=1e-10)


def test_matches_finite_differences_on_a_tiny_network():
    torch.manual_seed(0)
    learner = Learner(nn.Sequential(nn.Conv1d(1, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(4, 3)).double())
    inputs, targets = torch.randn(2, 1, 6, 1, 4, dtype=torch.float64), torch.arange(6)[None] % 3
    settings = MetaSettings(inner_steps=60, inner_lr=0.4, proximal=1.5, cg_steps=30, cg_tolerance=1e-12)
    start = learner.start(1)
    found = meta_gradient(learner.loss(inputs[0], targets), learner.loss(inputs[1], targets), start, settings)

    shifts = 1e-5 * torch.eye(start.shape[1], dtype=torch.float64)
    starts = torch.cat([start + shifts, start - shifts])
    support, query = (
        learner.loss(x.expand(len(starts), 6, 1, 4), targets.expand(len(starts), 6)) for x in inputs
    )
    above, below = query(inner_loop(support, starts, settings)).chunk(2)
    torch.testing.assert_close(found[0], (above - below) / 2e-5, rtol=1e-5, atol=1e-8)

    settings.first_order = True  # the curvature matters here, so the comparison above tests the solve
    rough = meta_gradient(learner.loss(inputs[0], targets), learner.loss(inputs[1], targets), start, settings)
    assert (rough - found).norm() > 0.05 * found.norm()
