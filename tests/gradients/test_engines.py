"""Every engine gives the gradients of one backward pass a unit, on models that are easy to get wrong."""

import random

import pytest
import torch
import torch.nn.functional as F
from reference import Model, assert_isolated, assert_matches, unit_loss
from torch import nn

from dptrain.gradients.checks.chunk_size import prefer_channels_last
from dptrain.gradients.checks.engine_choice import ENGINES
from dptrain.gradients.fast_engine import FastEngine
from dptrain.gradients.forms.embedding_tables import Lookup
from dptrain.gradients.forms.outer import Outer
from dptrain.gradients.spectral import power_iteration
from dptrain.gradients.training_mode import set_training


def head(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(3))


class Standardised(nn.Conv2d):
    def forward(self, x):
        return self._conv_forward(x, F.layer_norm(self.weight, self.weight.shape[1:]), self.bias)


def in_place_residual(m, x):
    hidden = m.a(x)
    hidden += x
    return m.b(hidden.relu_())


def shared_weight():
    a, b = nn.Linear(6, 6), nn.Linear(6, 6)
    b.weight = a.weight
    return head(a, nn.Tanh(), b)


def frozen(layer, name):
    getattr(layer, name).requires_grad_(False)
    return layer


def trained_batchnorm():
    layer = nn.BatchNorm2d(4)
    layer(3 * torch.randn(8, 4, 2, 2) + 1)
    return layer


def bags_by_offsets(m, x):
    """Three bags a row, of which the second is empty."""
    starts = (9 * torch.arange(len(x))[:, None] + torch.tensor([0, 4, 4])).flatten()
    if m.bag.include_last_offset:
        starts = F.pad(starts, (0, 1), value=x.numel())
    weights = x.flatten().float().sin() if m.bag.mode == "sum" else None
    return m.bag(x.flatten(), starts, weights).view(len(x), -1)


def filled_in_place(m, x):
    out, state = torch.zeros(len(x), 5, 4), (torch.zeros(len(x), 4),) * 2
    for time in range(5):
        state = m.cell(x[:, time], state)
        out[:, time] = state[0]
    out[x[..., 0] > 0] = 0.5
    return out


def spectral(layer, older=False):
    layer = (nn.utils.spectral_norm if older else nn.utils.parametrizations.spectral_norm)(layer)
    power_iteration(layer)
    return layer


def recurrent(layer):
    return head(
        Model(
            lambda m, x: m.rnn(x)[0] if layer.batch_first else m.rnn(x.transpose(0, 1))[0].transpose(0, 1),
            rnn=layer,
        )
    )


VECTOR, SEQUENCE, IMAGE, TOKENS = (6,), (5, 6), (4, 7, 6), "tokens"
CASES = {
    "embedding tied through F.linear": (
        TOKENS,
        lambda: head(Model(lambda m, x: F.linear(m.e(x).tanh(), m.e.weight), e=nn.Embedding(7, 4))),
    ),
    "padding_idx": (TOKENS, lambda: head(nn.Embedding(7, 4, padding_idx=-2))),
    "embedding scaled by frequency": (TOKENS, lambda: head(nn.Embedding(7, 4, scale_grad_by_freq=True))),
    "broadcast position ids": (
        SEQUENCE,
        lambda: head(Model(lambda m, x: x + m.e(torch.arange(5)[None]), e=nn.Embedding(5, 6))),
    ),
    "reflect padding": (IMAGE, lambda: head(nn.Conv2d(4, 4, 3, padding=2, padding_mode="reflect"))),
    "same, even, grouped, dilated": (
        IMAGE,
        lambda: head(nn.Conv2d(4, 6, (2, 4), padding="same", groups=2, dilation=(3, 1))),
    ),
    "wide convolution on few positions": (
        (32, 2, 2),
        lambda: head(nn.Conv2d(32, 32, 3, padding=1, groups=2), nn.Conv2d(32, 8, 2)),
    ),
    "kernels that lie mostly in the padding": (
        (4, 2, 3),
        lambda: head(
            nn.Conv2d(4, 32, 3, stride=3, padding=1),
            nn.Conv2d(32, 32, (3, 5), padding=(1, 2), groups=2),
            twice := nn.Conv2d(32, 32, 3, padding=1),
            twice,
            nn.Conv2d(32, 2, 1, stride=3, padding=1),
        ),
    ),
    "in place after every kind of layer": (
        TOKENS,
        lambda: head(
            *(
                nn.Sequential(layer, nn.SiLU(inplace=True))
                for layer in (
                    nn.Embedding(7, 4),
                    nn.Conv1d(9, 6, 1),
                    nn.Linear(4, 5),
                    nn.LayerNorm(5),
                    nn.RMSNorm(5),
                    nn.RMSNorm(5, elementwise_affine=False),
                    nn.InstanceNorm1d(6, affine=True),
                    nn.GroupNorm(3, 6),
                    nn.BatchNorm1d(6),
                )
            )
        ),
    ),
    "in-place ReLU": (
        IMAGE,
        lambda: head(nn.Conv2d(4, 4, 3), nn.ReLU(inplace=True), nn.GroupNorm(2, 4), nn.ReLU(inplace=True)),
    ),
    "in-place residual": (
        SEQUENCE,
        lambda: head(Model(in_place_residual, a=nn.Linear(6, 6), b=nn.Linear(6, 2))),
    ),
    "a layer never called": (
        VECTOR,
        lambda: Model(lambda m, x: m.a(x), a=nn.Linear(6, 3), b=nn.Linear(2, 2)),
    ),
    "an output never used": (
        VECTOR,
        lambda: Model(lambda m, x: (m.b(x), m.a(x))[1], a=nn.Linear(6, 3), b=nn.Linear(6, 2)),
    ),
    "one layer twice": (VECTOR, lambda: head(layer := nn.Linear(6, 6), nn.Tanh(), layer)),
    "one convolution twice": (IMAGE, lambda: head(layer := nn.Conv2d(4, 4, 3), nn.Tanh(), layer)),
    "a shared weight": (SEQUENCE, shared_weight),
    "frozen weight": (
        VECTOR,
        lambda: head(frozen(nn.Linear(6, 6), "weight"), frozen(nn.Linear(6, 6), "bias")),
    ),
    "frozen BatchNorm": (IMAGE, lambda: head(trained_batchnorm())),
    "class token and positions": (
        SEQUENCE,
        lambda: head(
            Model(
                lambda m, x: (torch.cat([m.token.expand(len(x), -1, -1), x], 1) + m.table + m.twin).tanh(),
                token=nn.Parameter(torch.randn(1, 1, 6)),
                table=nn.Parameter(torch.randn(1, 6, 6)),
                twin=nn.Parameter(torch.randn(1, 6, 6)),
            )
        ),
    ),
    "a scalar parameter": (
        VECTOR,
        lambda: head(Model(lambda m, x: x * m.scale, scale=nn.Parameter(torch.tensor(2.0))), nn.PReLU()),
    ),
    "a weight that a subclass transforms": (IMAGE, lambda: head(Standardised(4, 4, 3))),
    "weight norm": (VECTOR, lambda: head(nn.utils.parametrizations.weight_norm(nn.Linear(6, 4)))),
    "transposed convolution": (IMAGE, lambda: head(nn.ConvTranspose2d(4, 2, 2))),
    "bag": (TOKENS, lambda: head(nn.EmbeddingBag(70, 40, padding_idx=2))),
    "bags by offsets": (
        TOKENS,
        lambda: head(Model(bags_by_offsets, bag=nn.EmbeddingBag(7, 4, mode="sum", include_last_offset=True))),
    ),
    "largest in each bag": (
        TOKENS,
        lambda: head(Model(bags_by_offsets, bag=nn.EmbeddingBag(7, 4, mode="max", padding_idx=0))),
    ),
    "a table that is indexed, twice, and tied": (
        TOKENS,
        lambda: head(
            Model(
                lambda m, x: (m.table[x[:, :2]] * m.table[x[:, 2:4] - 3]).tanh() @ m.table.T,
                table=nn.Parameter(torch.randn(40, 32) / 3),
            )
        ),
    ),
    "products with a matrix and its transposes": (
        SEQUENCE,
        lambda: head(
            Model(
                lambda m, x: F.linear((x @ m.a).tanh().matmul(m.a.t()), m.b.mT) + m.b.transpose(0, 1)[:, 0],
                a=nn.Parameter(torch.randn(6, 9)),
                b=nn.Parameter(torch.randn(6, 4)),
            )
        ),
    ),
    "dense block": (
        IMAGE,
        lambda: nn.Sequential(
            nn.Conv2d(4, 8, 3),
            Model(lambda m, x: torch.cat([x, m.a(x).relu_()], 1), a=nn.Conv2d(8, 8, 1)),
            nn.Conv2d(16, 16, 3, padding=1, groups=16),
            nn.GroupNorm(4, 16),
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(16, 5, 3, padding=1),
            nn.Flatten(),
        ).to(memory_format=torch.channels_last),
    ),
    "a sum that starts from zeros": (
        VECTOR,
        lambda: head(Model(lambda m, x: torch.zeros(len(x), 6).add_(m.a(x)), a=nn.Linear(6, 6))),
    ),
    "spectral norm": (
        IMAGE,
        lambda: head(
            spectral(nn.Conv2d(4, 8, 3, padding=1, padding_mode="circular")),
            spectral(nn.Conv2d(8, 8, 3), older=True),
            spectral(nn.ConvTranspose2d(8, 2, 2)),
            spectral(nn.Linear(5, 5)),
            nn.Flatten(),
            spectral(nn.Linear(60, 40), older=True),
        ),
    ),
    "rows folded into positions": (
        SEQUENCE,
        lambda: head(
            Model(
                lambda m, x: m.a(x.transpose(0, 1).reshape(-1, 6)).view(5, -1, 2).transpose(0, 1),
                a=nn.Linear(6, 2),
            )
        ),
    ),
    "transformer layer": (
        SEQUENCE,
        lambda: head(nn.TransformerEncoderLayer(6, 2, 8, dropout=0, batch_first=True)),
    ),
    "cross attention": (
        SEQUENCE,
        lambda: head(
            Model(lambda m, x: m.a(x[:, :2], x, x)[0], a=nn.MultiheadAttention(6, 2, batch_first=True))
        ),
    ),
    "masked attention": (
        SEQUENCE,
        lambda: head(
            Model(
                lambda m, x: (
                    F.scaled_dot_product_attention(m.a(x), x, x, m.bias)
                    + F.scaled_dot_product_attention(x, m.a(x), x, is_causal=True)
                ),
                a=nn.Linear(6, 6),
                bias=nn.Parameter(torch.randn(5, 5)),
            )
        ),
    ),
}
RECURRENT = {
    "lstm": lambda: nn.LSTM(6, 4, 2, bidirectional=True, batch_first=True),
    "projected lstm": lambda: nn.LSTM(6, 4, proj_size=3, bias=False),
    "lstm by time": lambda: nn.LSTM(6, 4, 2, bias=False, bidirectional=True),
    "lstm under weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.LSTM(6, 4), "weight_hh_l0"),
    "gru": lambda: nn.GRU(6, 4, 2),
    "rnn": lambda: nn.RNN(6, 4, batch_first=True),
    "relu rnn": lambda: nn.RNN(6, 4, nonlinearity="relu", bidirectional=True),
}


def made(shape, build, rows=1):
    torch.manual_seed(0)
    inputs = torch.randint(7, (4, rows, 9)) if shape == TOKENS else torch.randn(4, rows, *shape)
    module = build()
    set_training(module)
    module(inputs[0])
    return module, inputs


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", CASES)
def test_models_that_break_other_trainers(case, engine, rows):
    assert_matches(engine, *made(*CASES[case], rows))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("engine", ["fast", "loop"])
@pytest.mark.parametrize("case", RECURRENT)
def test_recurrent_layers(case, engine):
    assert_matches(engine, *made(SEQUENCE, lambda: recurrent(RECURRENT[case]()), 2))


def test_a_cell_whose_outputs_fill_a_tensor():
    assert_matches("fast", *made(SEQUENCE, lambda: head(Model(filled_in_place, cell=nn.LSTMCell(6, 4))), 2))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_first_and_last_states_of_a_recurrent_layer(kind):
    def forward(m, x):
        first = m.start(x[:, 0]).expand(2, -1, -1).contiguous()
        last = m.rnn(x, (first, first.sin()) if kind is nn.LSTM else first)[1]
        return torch.cat(list(last) if kind is nn.LSTM else [last]).transpose(0, 1)

    layer = kind(6, 4, batch_first=True, bidirectional=True)
    assert_matches("fast", *made(SEQUENCE, lambda: head(Model(forward, rnn=layer, start=nn.Linear(6, 4))), 2))


POISONED = {name: case for name, case in CASES.items() if case[0] != TOKENS} | {
    name: (SEQUENCE, lambda build=build: recurrent(build())) for name, build in RECURRENT.items()
}


@pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:LSTM with projections")
@pytest.mark.parametrize("case", POISONED)
def test_a_unit_that_is_not_finite_changes_no_other(case):
    assert_isolated(*made(*POISONED[case], 2))


def random_stack(choose):
    """Layers for inputs [channels, *sizes] with 1 to 3 spatial axes."""
    axes, channels = choose([1, 2, 3]), choose([2, 4, 6])
    shape = (channels, *(choose([5, 6, 7]) for _ in range(axes)))
    x, layers = torch.zeros(1, *shape), []
    for _ in range(choose([2, 3, 4, 5])):
        channels, sizes, bias = x.shape[1], x.shape[2:], choose([True, False])
        kernel = [choose([1, 2, 3]) if size > 4 else 1 for size in sizes]
        padding = choose([0, 1, "same", "valid"]) if min(sizes) > 2 else 0
        stride = 1 if padding == "same" or min(sizes) < 5 else choose([1, 2])
        mode = choose(["zeros", "reflect", "replicate", "circular"])
        convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[axes - 1](
            channels, choose([2, 4, 32]), kernel, stride, padding, choose([1, 2]), choose([1, 2]), bias, mode
        )
        norms = [
            nn.GroupNorm(choose([1, 2]), channels),
            nn.LayerNorm(x.shape[choose([1, 2]) :], bias=bias),
            nn.RMSNorm(sizes[-1:]),
            (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)[axes - 1](channels, affine=True),
        ]
        activation = choose(
            [nn.Tanh(), nn.GELU(), nn.Sequential(nn.Linear(sizes[-1], sizes[-1]), nn.SiLU(inplace=True))]
        )
        options = [convolution, convolution, nn.Linear(sizes[-1], choose([4, 7]), bias), activation]
        layer = choose([*options, choose(norms), choose(norms)] if min(sizes) > 2 else options)
        for parameter in layer.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
            parameter.requires_grad_(choose([True, True, True, False]))
        before, x = x.shape, layer(x)
        layers += [layer] * (choose([1, 2]) if before == x.shape else 1)
    return shape, head(*layers)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(60))
def test_random_stacks(seed):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    shape, module = random_stack(choose)
    inputs = torch.randn(choose([1, 3]), choose([1, 2]), *shape)
    module(inputs[0])
    if choose([True, False]):
        prefer_channels_last(module, lambda: module(inputs[0].clone()))
    for engine in ENGINES:
        assert_matches(engine, module, inputs, tolerance=1e-3)


def test_a_parameter_without_a_rule_leaves_the_others_factored():
    module = Model(
        lambda m, x: m.out(m.e(x) + m.table).mean(1),
        e=nn.Embedding(50, 32),
        table=nn.Parameter(torch.zeros(2, 32)),
        out=nn.Linear(32, 32),
    )
    units = {"x": torch.randint(50, (4, 1, 2)), "y": torch.zeros(4, 1).long()}
    gradients = FastEngine(unit_loss(module))(units)
    assert [type(gradient) for gradient in gradients[1:3]] == [Lookup, Outer]


@pytest.mark.parametrize("width", [2, 64, 1000, 4608])
@pytest.mark.parametrize("constant", [False, True])
def test_a_gram_norm_is_never_below_the_truth(width, constant):
    torch.manual_seed(0)
    a = torch.rand(500, 1, 1, 1).expand(-1, 1, 1, width) if constant else torch.randn(500, 1, 1, width)
    gaps = torch.logspace(-8, -1, 500).view(-1, 1, 1, 1)
    a, g = torch.cat([a, -a * (1 + gaps)], 2), torch.randn(500, 1, 1, 8).expand(-1, 1, 2, 8)
    true = (g.double().mT @ a.double()).square().sum((1, 2, 3))
    assert (Outer(a, g, torch.Size([8, width])).squared_norms() >= true * (1 - 1e-5)).all()


def test_an_input_whose_square_underflows_still_counts():
    gradient = Outer(torch.full((1, 1, 1, 100), 1e-23), torch.full((1, 1, 1, 1), 1e19), torch.Size([1, 100]))
    assert gradient.squared_norms() >= gradient.dense().square().sum() > 0
