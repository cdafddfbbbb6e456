"""What a step of the public API is held to: one ordinary backward pass an example."""

import copy

import torch

import dptrain

EXACT = ["noise=none", "train.steps=1", "dataset.test_share=0", "device=cpu"]


def flat(tensors):
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def batch_of_one(item):
    """The item with a leading row axis on each of its tensors and numbers."""
    if isinstance(item, dict):
        return {key: batch_of_one(value) for key, value in item.items()}
    if isinstance(item, tuple):
        return tuple(map(batch_of_one, item))
    return item if isinstance(item, str) else torch.as_tensor(item)[None]


def reference_sum(model, units, loss, bound=float("inf")):
    """The clipped sum over `units`, each a list of items, of the gradient of their mean loss."""
    model, total = copy.deepcopy(model), 0
    for items in units:
        mean = torch.stack([loss(model, batch_of_one(item)).sum() for item in items]).mean()
        gradient = flat(torch.autograd.grad(mean, list(model.parameters()), materialize_grads=True))
        total = total + gradient * min(1, bound / max(float(gradient.norm()), 1e-30))
    return total


def noiseless_sum(tmp_path, model, rows, *overrides, loss=None, units=None, bound=None):
    """The sum that one step over all the rows hands to a user's loop, and the run's summary."""
    model, units = copy.deepcopy(model), units or len(rows)
    clip = "clip=none" if bound is None else f"clip.norm={bound}"
    folder = f"hydra.run.dir={tmp_path / f'run{len(list(tmp_path.iterdir()))}'}"
    loop = dptrain.steps(
        [*EXACT, clip, f"train.batch_size={units}", folder, *overrides], model=model, dataset=rows, loss=loss
    )
    (total,) = [units * flat(parameter.grad for parameter in model.parameters()) for _ in loop]
    return total, loop.summary


def assert_exact(tmp_path, model, rows, reference_loss, *overrides, loss=None, engine="fast"):
    """A step equals the per-example passes, at a bound that clips some examples and not others."""
    norms = torch.stack([reference_sum(model, [[item]], reference_loss).norm() for item in rows])
    bound = round(float(norms.median()), 4)
    found, summary = noiseless_sum(tmp_path, model, rows, *overrides, loss=loss, bound=bound)
    expected = reference_sum(model, [[item] for item in rows], reference_loss, bound)
    assert expected.norm() > 0
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4 * float(expected.norm()))
    assert summary["engine"] == engine, summary["notes"]
    return summary


def assert_nothing_spent(folder):
    assert not (folder / "ledger.jsonl").exists() and not (folder / "config.yaml").exists()
