"""The scattering transform against Kymatio, and the two models built on it."""

import pytest
import torch
from safetensors.torch import load, save
from sklearn.datasets import load_digits

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.errors import DptrainError
from dptrain.models.scatter_classifiers import FEATURE_NORM, Whitening, build
from dptrain.models.shared.wavelet_transform import Scattering

KINDS = ["scatter_linear", "scatter_cnn"]
SHAPE = [2, 8, 13]


def make(kind, shape=SHAPE, training=True, tokens=None):
    return build(ModelConfig(kind=kind, width=4), Encoding(shape, ["a", "b", "c"], tokens), training)


def images(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


@pytest.fixture(scope="module")
def models():
    return {kind: make(kind) for kind in KINDS}


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 32, 32), (2, 9, 14), (1, 8, 11)])
def test_transform_matches_kymatio(shape):
    # kymatio.torch also imports the 3D transform, which fails with current SciPy.
    frontend = pytest.importorskip("kymatio.scattering2d.frontend.torch_frontend")
    batch = images(7, *shape)
    expected = frontend.ScatteringTorch2D(J=2, shape=shape[1:])(batch)
    # Kymatio rounds pi to 3.1415 in each filter's scale.
    torch.testing.assert_close(Scattering(*shape[1:])(batch), expected, rtol=2e-4, atol=1e-6)


def test_a_flat_image_has_only_its_brightness():
    maps = Scattering(12, 12)(torch.full((1, 1, 12, 12), 0.7))[0, 0]
    torch.testing.assert_close(maps[0], torch.full((3, 3), 0.7))
    assert maps[1:].abs().max() < 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_features_depend_on_their_own_row_alone(models, kind):
    batch = images(80, *SHAPE)  # more than one of the transform's blocks
    spoiled = batch.clone()
    spoiled[1::2] = torch.nan
    features = models[kind].features
    torch.testing.assert_close(features(spoiled)[::2], features(batch)[::2])
    torch.testing.assert_close(features(batch[-1:]), features(batch)[-1:], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_saved_weights_restore_the_model_and_hold_no_filters(models, kind):
    model = models[kind]
    restored = make(kind, training=False)
    batch = images(3, *SHAPE)
    for parameter in model.head.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    weights = load(save(model.module.state_dict()))
    restored.module.load_state_dict(weights)
    torch.testing.assert_close(restored.module(batch), model.head(model.features(batch)))
    assert all(name.startswith(("head.", "features.whiten.")) for name in weights)
    assert set(model.module.parameters()) == set(model.head.parameters())


@pytest.mark.parametrize("kind", KINDS)
def test_a_blank_image_has_finite_features(models, kind):
    assert models[kind].features(torch.zeros(1, *SHAPE)).isfinite().all()


def test_linear_features_have_one_norm_and_ignore_the_pixel_scale(models):
    features = models["scatter_linear"].features
    batch = images(5, *SHAPE)
    torch.testing.assert_close(features(batch).norm(dim=1), torch.full((5,), FEATURE_NORM))
    torch.testing.assert_close(features(40 * batch + 128), features(batch), rtol=0, atol=0.01)


def test_whitening_does_not_depend_on_the_seed(models):
    torch.manual_seed(123)
    batch = images(2, *SHAPE)
    torch.testing.assert_close(
        make("scatter_linear").features(batch), models["scatter_linear"].features(batch)
    )


def test_whitening_levels_the_strongest_directions():
    samples = 5 + images(2000, 40) * torch.tensor([100.0, 30.0] + [1.0] * 38)
    whiten = Whitening(40)
    whiten.estimate(samples, torch.Generator().manual_seed(0))
    deviations = whiten(samples[:, None]).square().mean(0).sqrt()
    assert deviations.max() < 2 * deviations.min()


def test_linear_features_separate_digits():
    pixels, labels = load_digits(return_X_y=True)
    features = make("scatter_linear", [1, 8, 8]).features(torch.tensor(pixels).float().view(-1, 1, 8, 8))
    labels = torch.tensor(labels)
    means = torch.stack([features[::2][labels[::2] == digit].mean(0) for digit in range(10)])
    assert (torch.cdist(features[1::2], means).argmin(1) == labels[1::2]).float().mean() > 0.85


@pytest.mark.parametrize(
    ("kind", "shape", "tokens", "message"),
    [
        ("scatter_linear", [64], None, "needs images"),
        ("scatter_cnn", [1, 8, 8], 100, "needs images"),
        ("scatter_cnn", [1, 7, 28], None, "at least 8x8"),
        ("scatter_linear", [3, 224, 224], None, "at most 9216 pixels"),
    ],
)
def test_unsuitable_inputs_are_refused(kind, shape, tokens, message):
    with pytest.raises(DptrainError, match=message):
        make(kind, shape, tokens=tokens)
