"""The jobs of test_sharding.py. Run by torchrun, this file does them all sharded, and is then killed."""

import json
import signal
import sys
import warnings
from pathlib import Path
from unittest import mock

import torch
from launching import RANK, signalled, speed_up
from safetensors.torch import save_file
from torch import nn

import dptrain
from dptrain.cli.launch import resume
from dptrain.config.parsed import ParsedSettings
from dptrain.privacy import sharded
from dptrain.privacy.ledger import Ledger
from dptrain.runs.folder import RunFolder
from dptrain.training.trainer import Trainer

NOISELESS = ["device=cpu", "noise=none", "privacy.insecure_seed=5", "train.steps=3", "clip.norm=0.1"]
STOPPED = [*NOISELESS, "model=mlp", "train.steps=6", "optimizer=adam", "average=ema", "model.freeze=[*.bias]"]
COMMANDS = {
    # Batches this small leave a rank with fewer chunks than the other, or with none.
    "uneven": [
        "model=mlp",
        "train.batch_size=3",
        "train.chunk_size=1",
        "train.steps=6",
        "optimizer=adamw",
        "average=mean",
    ],
    "convolutions": ["model=lenet5", "train.batch_size=8", "clip=per_layer", "train.augmentations=2"],
    "adaptive": ["clip=adaptive", "optimizer=adam_bc", "train.microbatches=3"],
    "written_out": ["clip=value", "compress=sample_topk", "compress.percentile=0.5", "train.engine=vmap"],
    "calibrated": ["dataset=table", "dataset.path={files}/table.csv", "dataset.label=y", "model=linear"],
}
# These jobs gather their weights in several buckets, as a large model does. That is slower.
SMALL_BUCKETS = {"uneven": 1000, "full": 5000, "reader": 150, "branching": 80}
# One weight's noise is 1000 x 2, and nothing else is as large.
NOISE = [
    "device=cpu",
    "model=mlp",
    "train.steps=1",
    "train.batch_size=1",
    "noise.multiplier=1000",
    "optimizer.lr=1",
]
NOISY = {"secret": [], "seeded": ["privacy.insecure_seed=1"], "laplace": ["noise=laplace"]}


class Reader(nn.Module):
    """It has a recurrent layer, a scalar, odd sizes, and a table that is used outside its own layer."""

    def __init__(self):
        super().__init__()
        self.table, self.lstm = nn.Embedding(7, 5), nn.LSTM(5, 5, batch_first=True)
        self.gain = nn.Parameter(torch.tensor(2.0))
        with warnings.catch_warnings(action="ignore"):  # the older kind, which keeps a graph
            nn.utils.weight_norm(self.lstm, "weight_hh_l0")

    def forward(self, tokens):
        return self.gain * self.lstm(self.table(tokens))[0][:, -1] @ self.table.weight[:2].T


class Branching(nn.Module):
    """Which weights it needs depends on the row, and so differs between the ranks."""

    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 2)) for _ in range(7))

    def forward(self, tokens):
        return torch.stack([self.branches[int(row[0])](row).mean(0) for row in tokens])


class Wide(nn.Module):
    """On 150 positions, its layer's gradient is written out, though the factors are smaller."""

    def __init__(self):
        super().__init__()
        self.table, self.layer = nn.Embedding(7, 320), nn.Linear(320, 320)

    def forward(self, tokens):
        return self.layer(self.table((tokens[:, :1] + torch.arange(150) // 40) % 7)).tanh().mean(1)[:, :2]


MODULES = {"reader": Reader, "branching": Branching, "wide": Wide}
RAGGED = [((torch.arange(1 + row % 4) + row) % 7, row % 2) for row in range(30)]


def train_module(name, *overrides):
    """The module, and the copy of its weights that a callback made at the first of several reports."""
    torch.manual_seed(RANK)  # the leader's weights count
    module, kept, views = MODULES[name](), [], []

    def keep(line):
        with torch.inference_mode():
            kept.append({name: tensor.clone() for name, tensor in module.state_dict().items()})
        if name == "wide":
            views.append(module.layer.weight.T)  # then it cannot be swapped back

    before = list(module.parameters())
    settings = [*NOISELESS, "train.batch_size=12", "train.steps=4", *overrides, f"hydra.run.dir={name}"]
    dptrain.run(settings, module, RAGGED, callback=keep)
    assert name == "wide" or list(map(id, before)) == list(map(id, module.parameters()))
    return module, kept[0] if kept else {}


class Failing(Reader):
    """It raises an error on one row, after it has gathered its weights, and counts how often."""

    raised = 0

    def forward(self, tokens):
        outputs = super().forward(tokens)
        if tokens.shape[1] == len(ODD_ROW[0]):
            Failing.raised += 1
            raise ValueError("cannot read this row")
        return outputs


class Ignoring(Reader):
    """That row's gradient is zero."""

    def forward(self, tokens):
        outputs = super().forward(tokens)
        return 0 * outputs if tokens.shape[1] == len(ODD_ROW[0]) else outputs


# Neither its length nor its tokens are extreme, so no check before training tries it.
ODD_ROW = torch.full((5,), 3), 1
WITH_ODD_ROW = [*RAGGED[:15], ODD_ROW, *RAGGED[15:], (torch.arange(6), 0)]


def train_with_odd_row(module, name, *overrides):
    """Every step takes all the rows, so that one falls to the second of two ranks."""
    settings = [*NOISELESS, "train.batch_size=32", "train.steps=2", "dataset.test_share=0", *overrides]
    torch.manual_seed(0)
    dptrain.run([*settings, f"hydra.run.dir={name}"], module(), WITH_ODD_ROW)


def train_covered(files, *overrides):
    """A run with the default scope, whose looks and test metrics measure the average of the weights."""
    table = ["dataset=table", f"dataset.path={files}/table.csv", "dataset.label=y", "dataset.test_share=0.5"]
    training = [
        "model=linear",
        "average=ema",
        "train.steps=3",
        "privacy.epsilon=8",
        "privacy.insecure_seed=5",
    ]
    dptrain.run(["device=cpu", *table, *training, *overrides, "hydra.run.dir=covered"])


def train_commands(commands, files, *overrides):
    for name, own in commands.items():
        own = [each.format(files=files) for each in own]
        dptrain.run([*NOISELESS, *own, *overrides, f"hydra.run.dir={name}"])


def train_until_stopped(name, *overrides, rank=0):
    """What the run says as it stops."""
    try:
        with signalled(signal.SIGTERM, 2, rank):
            dptrain.run([*STOPPED, *overrides, f"hydra.run.dir={name}"])
    except KeyboardInterrupt as stopped:
        return str(stopped)


class Clamping(Wide):
    def forward(self, tokens):
        self.layer.bias.data = self.layer.bias.data.clamp(-50, 50)
        return super().forward(tokens)


def refusal(name, module, *overrides, callback=None):
    settings = [*NOISELESS, "train.batch_size=15", *overrides, f"hydra.run.dir=refused/{name}"]
    try:
        dptrain.run(settings, module, RAGGED, callback=callback)
    except dptrain.DptrainError as error:
        return str(error)


def refusals():
    """What each mistake is told. After each, the caller's module is whole."""
    from torch.distributed.fsdp import fully_shard

    shard, held, written = "train.shard=true", Wide(), Wide()
    output = held(RAGGED[0][0][None])
    said = {
        "sharded": refusal("sharded", fully_shard(Wide())),
        "held": refusal("held", held, shard),
        "forward": refusal("forward", Clamping(), shard),
        "callback": refusal("callback", written, shard, callback=lambda _: written.layer.bias.data.zero_()),
    }
    assert all(module(RAGGED[0][0][None]).isfinite().all() for module in (held, written)) and output.grad_fn
    return said


def charges_seen_by_the_other_rank():
    """The ledger's steps whenever the second rank is about to change its caller's module."""
    seen, apply = [], Trainer.apply_gradients

    def look_and_apply(trainer):
        seen.append(Ledger(Path("charged/ledger.jsonl")).steps)
        apply(trainer)

    with mock.patch.object(Trainer, "apply_gradients", look_and_apply):
        dptrain.run([*NOISELESS, "train.batch_size=2", "hydra.run.dir=charged"], Reader(), RAGGED)
    return seen


def main(files, commands):
    shard = "train.shard=true"
    said = {}
    for name in commands:
        sharded.BUCKET_SIZE = SMALL_BUCKETS.get(name, 1 << 20)
        train_commands({name: commands[name]}, files, shard)
    for name in MODULES:
        sharded.BUCKET_SIZE = SMALL_BUCKETS.get(name, 1 << 20)
        module, kept = train_module(name, shard)
        assert {type(parameter) for parameter in module.parameters()} == {nn.Parameter}
        save_file(module.state_dict(), f"{name}.{RANK}.safetensors")
        save_file(kept, f"{name}.kept.{RANK}.safetensors")
    train_with_odd_row(Failing, "failing", shard)
    said["raised"] = Failing.raised
    train_covered(files, shard)
    for name, own in NOISY.items():
        dptrain.run([*NOISE, "clip.norm=2", *own, shard, f"hydra.run.dir={name}"])

    said["stopped"] = train_until_stopped("stopped_sharded", shard, rank=1)
    said["stopped_whole"] = train_until_stopped("stopped_whole", rank=1)
    folder = RunFolder(Path(files, "stopped_alone"))
    settings = folder.settings()
    resume(ParsedSettings.of(settings | {"train": settings["train"] | {"shard": True}}), folder)

    said |= refusals() | {"charged": charges_seen_by_the_other_rank()}
    Path(f"said.{RANK}.json").write_text(json.dumps(said))
    with signalled(signal.SIGKILL, 9, rank=1):
        dptrain.run(["device=cpu", "train.epochs=3", "optimizer=adam", shard, "hydra.run.dir=killed"])


if __name__ == "__main__":
    speed_up()
    main(sys.argv[1], json.loads(sys.argv[2]))
