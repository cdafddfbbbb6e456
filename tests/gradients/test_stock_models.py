"""Models as people bring them run on the fast engine, or on another if they must."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from reference import Model, assert_isolated, assert_matches, unit_loss
from safetensors.torch import load_file
from support import config_of, flat_weights, trainer_of
from torch import nn

import dptrain
from dptrain.data.rows import INPUT, TARGET
from dptrain.errors import DptrainError
from dptrain.gradients.checks.engine_choice import ENGINES
from dptrain.gradients.fast_engine import FastEngine
from dptrain.gradients.forms.embedding_tables import Tied
from dptrain.gradients.forms.outer import Outer
from dptrain.gradients.forms.routed import Routed
from dptrain.gradients.precision import exact_gradients

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
DECODER = SIZES | {"num_key_value_heads": 1, "head_dim": 16}
TRANSFORMERS = {
    "bert": SIZES,
    "roberta": SIZES,
    "modernbert": SIZES
    | {"num_hidden_layers": 2, "local_attention": 4, "cls_token_id": 0, "sep_token_id": 2},
    "gpt2": SIZES,
    "opt": SIZES | {"ffn_dim": 48},
    "llama": DECODER,
    "qwen3": DECODER,
    "mixtral": DECODER | {"num_local_experts": 4},
    "t5": {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2},
}


def trainer(module, inputs, *overrides, **options):
    count = len(inputs)
    config = config_of(f"train.batch_size={count}", "noise.multiplier=1", "train.steps=3", *overrides)
    return trainer_of(config, module, inputs, torch.arange(count) % 3, **options)


def around(function, **parts):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 4), Model(function, **parts), nn.Linear(4, 3))


def transformer(kind):
    """A model that is called with an attention mask, and ids [4, 8] of which one row has no padding."""
    transformers = pytest.importorskip("transformers")
    tokens = {"vocab_size": 60, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, num_labels=3, **tokens, **TRANSFORMERS[kind])
    torch.manual_seed(0)
    ids = torch.randint(3, 60, (4, 8)).masked_fill(torch.arange(8) >= torch.tensor([[8], [3], [5], [7]]), 1)
    if config.is_encoder_decoder:
        return ids, Model(
            lambda m, x: m.model(x, (x != 1).long(), decoder_input_ids=x[:, :2]).logits[:, 1, :3],
            model=transformers.AutoModelForSeq2SeqLM.from_config(config),
        )
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    return ids, Model(lambda m, x: m.model(x, attention_mask=(x != 1).long()).logits, model=model)


@pytest.mark.parametrize("kind", TRANSFORMERS)
def test_a_transformer_with_an_attention_mask(kind):
    ids, module = transformer(kind)
    problem = trainer(module, ids).problem
    assert (problem.engine_name, problem.findings) == ("fast", [])
    assert not torch.compiler.is_compiling()
    assert_matches("fast", module.eval(), ids[:, None], tolerance=1e-3)


@pytest.mark.parametrize(("kind", "form"), [("mixtral", Routed), ("t5", Tied)])
def test_experts_and_a_table_with_three_uses_stay_factored(kind, form):
    ids, module = transformer(kind)
    gradients = FastEngine(unit_loss(module))({"x": ids[:, None], "y": torch.zeros(4, 1).long()})
    assert form in map(type, gradients)


@pytest.mark.parametrize("tokens", [6, 400])  # factored, and written out
@pytest.mark.parametrize("transposed", [False, True])
def test_a_grouped_product(tokens, transposed):
    def forward(m, x):
        rows = x.flatten(0, 1)
        experts, order = ((rows[:, 0] > 0).long() + 2 * (rows[:, 1] > 1)).sort(stable=True)
        ends = (experts[:, None] <= torch.arange(4)).sum(0).int()
        outputs = torch._grouped_mm(rows[order], m.w.transpose(1, 2) if transposed else m.w, offs=ends)
        return outputs[order.argsort()].view(len(x), tokens, -1).tanh().mean(1)

    torch.manual_seed(0)
    module = Model(forward, w=nn.Parameter(torch.randn((4, 4, 8) if transposed else (4, 8, 4))))
    inputs = torch.randn(4, 2, tokens, 8)
    assert_matches("fast", module, inputs)
    assert_isolated(module, inputs, 1e-6)  # the unit's routing changes the order of each expert's sum


def test_models_with_stochastic_depth():
    from torchvision.models import convnext, efficientnet, swin_transformer

    blocks = [efficientnet.MBConvConfig(2, 3, 1, 8, 8, 2)]
    for module in (
        efficientnet.EfficientNet(blocks, 0.1, 0.5, num_classes=3, last_channel=16),
        convnext.ConvNeXt([convnext.CNBlockConfig(8, None, 2)], 0.5, 1.0, num_classes=3),
        swin_transformer.SwinTransformer(
            [4, 4], 8, [2], [2], [2, 2], stochastic_depth_prob=0.5, num_classes=3
        ),
    ):
        images = torch.randn(4, 3, 16, 16)
        assert trainer(module, images).problem.engine_name == "fast"
        assert_matches("fast", module.eval(), images[:, None], tolerance=1e-3)


DRAWS = {
    "randn_like": torch.randn_like,
    "randn": lambda x: torch.randn(x.shape),
    "empty, in place": lambda x: torch.empty(x.shape).normal_(),
    "zeros, in place": lambda x: torch.zeros(x.shape).normal_(),
    "the oldest way": lambda x: x.data.new(x.size()).normal_(),
    "distribution": lambda x: torch.distributions.Normal(x, 1.0).rsample(),
}


@pytest.mark.parametrize("engine", ["auto", "vmap"])
@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_each_unit_of_a_model_that_samples_gets_its_own_draw(draw, engine):
    problem = trainer(around(lambda m, x: x + draw(x)), torch.randn(4, 6), f"train.engine={engine}").problem
    assert (problem.engine_name, problem.findings) == (engine.replace("auto", "fast"), [])
    norms = problem.engine({INPUT: torch.ones(8, 1, 6), TARGET: torch.zeros(8, 1).long()})[2].squared_norms()
    assert len(norms.unique()) == 8


@pytest.mark.parametrize(("rate", "engine"), [(0.0, "fast"), (0.5, "loop")])
def test_layer_drop_is_a_branch_unless_its_rate_is_zero(rate, engine):
    module = around(lambda m, x: x if m.training and torch.rand([]) < rate else x.tanh())
    assert trainer(module, torch.randn(4, 6)).problem.engine_name == engine


@pytest.mark.parametrize("shape", [(), (4,)])
def test_a_draw_that_was_shifted_can_be_below_zero(shape):
    def forward(m, x):
        draw = torch.rand(shape)
        draw -= 2
        return torch.where(draw < 0, 0.0, x) if m.training else x

    problem = trainer(around(forward), torch.randn(4, 6)).problem
    gradients = problem.engine({INPUT: torch.ones(8, 1, 6), TARGET: torch.zeros(8, 1).long()})
    assert problem.engine_name == "fast" and not gradients[0].dense().any()


def test_a_model_may_fill_in_zeros_for_some_shapes_only():
    def forward(m, x):
        if x.shape[1] < 6:
            x, short = torch.zeros(len(x), 6), x
            x[:, : short.shape[1]] = short
        return m.layer(x)

    module = Model(forward, layer=nn.Linear(6, 3))
    engine, short = FastEngine(unit_loss(module)), torch.randn(4, 1, 2)
    padded, filled = (engine({"x": x, "y": torch.zeros(4, 1).long()}) for x in (F.pad(short, (0, 4)), short))
    torch.testing.assert_close(filled[0].dense(), padded[0].dense())


def test_an_id_outside_a_table_that_is_indexed_spoils_its_own_unit_alone():
    module = Model(lambda m, x: m.table[x].mean(1), table=nn.Parameter(torch.randn(5, 3)))
    units = {"x": torch.tensor([[[0, -1]], [[0, 5]]]), "y": torch.zeros(2, 1).long()}
    assert FastEngine(unit_loss(module))(units)[0].squared_norms().isfinite().tolist() == [True, False]


def test_a_compiled_model_runs_as_the_plain_one():
    graphs, module = [], around(lambda m, x: x.tanh())
    compiled = torch.compile(module, backend=lambda graph, inputs: graphs.append(graph) or graph)
    with exact_gradients():  # as a whole run is
        built = trainer(compiled, torch.randn(4, 6))
    built.step()
    assert (built.problem.engine_name, built.problem.findings, graphs) == ("fast", [], [])


def test_no_unit_reaches_the_weights_through_their_data():
    def forward(m, x):
        m.w.data.masked_fill_(x.abs().amax(0) > 100, 7.0)
        return x * m.w

    module = around(forward, w=nn.Parameter(torch.ones(4)))
    trainer(module, torch.full((4, 6), 1e5), "train.chunk_size=1").set_gradients()
    assert module[1].w.tolist() == [1] * 4


@pytest.mark.filterwarnings("ignore:Use of masked_fill_")
@pytest.mark.parametrize("begins", [0, 3])  # in the checks, and a step after a checkpoint
def test_a_model_that_writes_rows_to_its_weights_is_stopped_and_they_are_saved_nowhere(begins, tmp_path):
    steps = []

    def forward(m, x):
        if torch.is_grad_enabled() and len(steps) >= begins:
            with torch.no_grad():
                m.w[x.amax(0) > -1e9] = 7.0
        return x * m.w

    module = around(forward, w=nn.Parameter(torch.ones(4)))
    rows = torch.utils.data.TensorDataset(torch.randn(50, 6), torch.arange(50) % 3)
    settings = ["train.batch_size=20", "train.steps=9", "dataset.size=40", f"hydra.run.dir={tmp_path}/run"]
    with pytest.raises(DptrainError, match=r"changed its parameter 1\.w"):
        for step in dptrain.steps(settings, module, rows):
            steps.append(step)
    assert len(steps) == begins and not module[1].w.any()
    saved = [tensor for file in tmp_path.rglob("*.safetensors") for tensor in load_file(file).items()]
    assert [each.tolist() for name, each in saved if name.endswith("1.w")] == [[1] * 4] * bool(begins)


@pytest.mark.parametrize("normalise", [partial(F.batch_norm, training=True), F.instance_norm])
def test_parameters_as_running_statistics_are_refused_though_the_checks_rows_leave_them_unchanged(normalise):
    def forward(m, x):
        outliers = (x * (x > 1e4))[..., None].expand(-1, -1, 2)
        return x + normalise(outliers.detach(), m.mean.detach(), m.variance.detach())[..., 0]

    module = around(forward, mean=nn.Parameter(torch.zeros(4)), variance=nn.Parameter(torch.zeros(4)))
    with pytest.raises(DptrainError, match="changes its mean"):
        trainer(module, torch.randn(4, 6))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("normed", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_spectral_norm_trains_as_it_does_without_privacy(normed, engine):
    torch.manual_seed(0)
    module, inputs = nn.Sequential(normed(nn.Linear(6, 9)), nn.Tanh(), nn.Linear(9, 3)), torch.randn(16, 6)
    plain = copy.deepcopy(module)
    settings = "clip.norm=1000", "optimizer.lr=0.5", "optimizer.momentum=0", "train.chunk_size=5"
    built = trainer(module, inputs, *settings, f"train.engine={engine}", noise=False)
    optimizer = torch.optim.SGD(plain.parameters(), 0.5)
    for _ in range(3):
        built.step()
        optimizer.zero_grad()
        F.cross_entropy(plain(inputs), torch.arange(16) % 3).backward()
        optimizer.step()
    torch.testing.assert_close(module.state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-5)


def test_the_vectors_of_spectral_norm_follow_no_data_and_its_gradients_stay_factored():
    vectors = []
    for scale in (1, 1e4):
        torch.manual_seed(0)
        module = nn.Sequential(nn.utils.spectral_norm(nn.Linear(6, 3, bias=False)))
        built = trainer(module, scale * torch.randn(4, 6))
        before = flat_weights(built)
        built.set_gradients()
        assert torch.equal(flat_weights(built), before)
        vectors.append(module[0].weight_u.clone())
    assert torch.equal(*vectors)
    assert (
        type(built.problem.engine({INPUT: torch.ones(2, 1, 6), TARGET: torch.zeros(2, 1).long()})[0]) is Outer
    )


class Centred(nn.Conv1d):
    def _conv_forward(self, x, weight, bias):
        return super()._conv_forward(x, weight / weight.std(), bias)


@pytest.mark.parametrize(
    ("function", "layer"),
    [
        (lambda m, x: F.linear(m.layer(x).tanh(), m.layer.weight.T), lambda: nn.Linear(4, 4)),
        (lambda m, x: m.layer(x[..., None])[..., 0], lambda: Centred(4, 4, 1)),
    ],
)
def test_a_spectrally_normalised_weight_that_is_used_in_another_way(function, layer):
    module = around(function, layer=nn.utils.spectral_norm(layer()))
    assert_matches(trainer(module, torch.randn(4, 6)).problem.engine_name, module, torch.randn(4, 1, 6))


def test_spectral_norm_never_turns_off_a_layers_own_dropout():
    class Dropping(nn.Linear):
        def forward(self, x):
            return F.dropout(super().forward(x), 0.5, self.training)

    with pytest.raises(DptrainError, match="changes its weight_u"):
        trainer(nn.utils.spectral_norm(Dropping(6, 3)), torch.randn(4, 6))
    layer = nn.utils.parametrizations.spectral_norm(Dropping(6, 3))
    trainer(layer, torch.randn(4, 6)).step()
    assert layer.training
