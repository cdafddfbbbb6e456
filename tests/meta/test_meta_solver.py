import pytest
import torch

from dptrain.objectives.meta.implicit import conjugate_gradient


def solve(matrices, b, steps=50, tolerance=1e-12, calls=None):
    def product(vector):
        if calls is not None:
            calls.append(vector)
        return (matrices @ vector[..., None])[..., 0]

    return conjugate_gradient(product, b, steps, tolerance)


def systems(count=3, size=12):
    generator = torch.Generator().manual_seed(0)
    roots = torch.randn(count, size, size, generator=generator, dtype=torch.float64)
    b = torch.randn(count, size, generator=generator, dtype=torch.float64)
    return roots @ roots.mT / size + torch.eye(size), b


def test_matches_a_direct_solve():
    matrices, b = systems()
    torch.testing.assert_close(solve(matrices, b), torch.linalg.solve(matrices, b), rtol=1e-9, atol=1e-11)


def test_stops_at_the_tolerance_and_not_before():
    (matrices, b), calls = systems(1), []

    def residual(x):
        return ((matrices @ x[..., None])[..., 0] - b).norm() / b.norm()

    assert residual(solve(matrices, b, tolerance=0.01, calls=calls)) <= 0.01
    assert residual(solve(matrices, b, steps=len(calls) - 1)) > 0.01


@pytest.mark.parametrize("tolerance", [0.0, 0.1])
def test_a_zero_right_hand_side_gives_zero(tolerance):
    matrices, b = systems()
    b[1] = 0
    assert torch.equal(solve(matrices, b, tolerance=tolerance)[1], b[1])


@pytest.mark.parametrize("curvature", [0.0, -1.0])
def test_no_positive_curvature_at_first_gives_the_right_hand_side(curvature):
    b = torch.tensor([[1.0, 2.0]])
    assert torch.equal(solve(curvature * torch.eye(2)[None], b), b)


def test_negative_curvature_later_keeps_the_last_iterate():
    matrices, b = torch.diag(torch.tensor([4.0, -1.0]))[None], torch.ones(1, 2)
    torch.testing.assert_close(solve(matrices, b), b * 2 / 3)  # the direct solve, [0.25, -1], would ascend


def test_rows_do_not_affect_each_other():
    matrices, b = systems(4)
    matrices[1], b[2] = -matrices[1], torch.nan
    together = solve(matrices, b, tolerance=0.05)
    for row in (0, 1, 3):
        torch.testing.assert_close(together[row], solve(matrices[row][None], b[row][None], tolerance=0.05)[0])
    assert together[2].isnan().all()
