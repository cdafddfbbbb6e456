import pytest
import torch
from support import assert_refused, config_of

from dptrain.errors import SettingError
from dptrain.releases.planning import make_plan

# These are refused when the overrides are composed and parsed, before anything else is looked at.
BAD_SETTINGS = {
    "noise.multipler=1": "did you mean noise.multiplier?",
    "+noise.multipler=1": "did you mean noise.multiplier?",
    "++epsilon=1": "did you mean privacy.epsilon?",
    "clip=globl": "Did you mean global?",
    "clip.kind=none": "write clip=none",
    "trian": "neither a command nor KEY=VALUE",
    "noise.multiplier=-1": "noise.multiplier must be",
    "noise.multiplier=nan": "noise.multiplier must be",
    "noise.multiplier=abc": "noise.multiplier",
    "noise.multiplier=1,2": "add -m",
    "privacy.epsilon=inf": "privacy.epsilon must be",
    "privacy.delta=1": "privacy.delta must be",
    "clip.norm=0": "clip.norm must be",
    "clip.norm=null": "clip.norm",
    "train.steps=1.5": "train.steps",
    "train.engine=quick": "not one of auto, fast",
    "compress.percentile=90": "write compress.percentile=0.9",
    "clip.quantile=0.3": "belongs to clip=adaptive",
    "+clip.quantile=0.3": "belongs to clip=adaptive",
    "noise=none noise.multiplier=1": "does nothing",
    "noise=correlated noise.decay=exp": "noise.decay",
    "noise.decay_rate=0.1": "without noise.decay",
    "train.flip=false": "without train.augmentations",
    "device.loss_scale=8": "without device.precision=fp16",
    "compress=public": "needs public rows",
    "objective.ways=3": "belongs to objective=meta",
}
# These are refused by the plan, given only the number of units.
BAD_PLANS = {
    "train.batch_size=5000": "larger than the dataset",
    "train.epochs=1e8": "the limit is",
    "noise.multiplier=0.5 privacy.epsilon=0.1": "already passes",
    "clip=none": "add noise=none",
    "noise=none privacy.epsilon=1": "without noise",
    "clip=adaptive noise=laplace": "noise=laplace",
    "clip=adaptive noise=correlated": "one scale",
    "noise=correlated sampler=shuffle": "cyclic sampler",
    "noise=correlated noise.bands=50": "use at most",
}
# The first three stand for the tables above. The others need the data, the model or the objective.
BAD_RUNS = {
    "trian": "neither a command nor KEY=VALUE",
    "noise.multiplier=-1": "noise.multiplier must be",
    "clip=none": "add noise=none",
    "compress=public compress.dataset=digits": "private dataset",
    "compress=mask compress.path=gone.safetensors": "gone.safetensors",
    "sampler=fixed sampler.path=gone.json": "gone.json",
    "model.freeze=head": "matches no parameter",
    "model.freeze=*": "no parameter left",
    "model=custom": "set model.target=FILE.py:NAME",
    "model=custom model.target=net": "model.target must be",
    "objective.class_weights={a:5,b:1}": "objective.class_weights takes a list",
    "model=custom model.target=gone.py:f": "no such file",
    "model=custom model.target=json:nothing": "no function or class named nothing",
    "model=vit model.patch=3": "does not divide",
    "objective.class_weights=[1,2]": "2 weights for 10 classes",
    "objective=meta objective.ways=2,3": "add -m",
    "objective=meta objective.ways=1": "objective.ways must be",
    "objective=meta objective.head=zeros": "not one of auto, zero",
    "objective=meta objective.inner_lr=-1 objective.proximal=-5": "objective.inner_lr must be",
    "objective=meta objective.inner_lr=½": "could not be converted",
    "objective=regression": "one class a row",
    "dataset=mnist dataset.path=gone": "no such file or folder",
    "dataset=arrays": "needs dataset.path",
}


def assert_short(error, words):
    assert words in str(error.value) and len(str(error.value).splitlines()) <= 2


@pytest.mark.parametrize("overrides", BAD_SETTINGS)
def test_a_bad_setting_gets_a_short_message(overrides):
    with pytest.raises(SettingError) as error:
        config_of(*overrides.split())
    assert_short(error, BAD_SETTINGS[overrides])


@pytest.mark.parametrize("overrides", BAD_PLANS)
def test_a_bad_plan_gets_a_short_message(overrides):
    config = config_of(*overrides.split())
    with pytest.raises(SettingError) as error:
        make_plan(config, 1437)
    assert_short(error, BAD_PLANS[overrides])


@pytest.mark.parametrize("overrides", BAD_RUNS)
def test_bad_input_gets_a_short_message_before_training(cli, tmp_path, overrides):
    result = cli(*overrides.split(), "hydra.run.dir=run")
    assert_refused(result, BAD_RUNS[overrides])
    assert "epoch" not in result.out
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_an_absent_device_is_named(cli, monkeypatch, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert_refused(cli(f"device={device}"), f"no {device.upper()} device")


def test_a_file_named_like_a_built_in_option_is_refused(cli, tmp_path):
    (tmp_path / "mine/clip").mkdir(parents=True)
    (tmp_path / "mine/clip/global.yaml").write_text("kind: global\nnorm: 5\n")
    assert_refused(cli("--config-dir", "mine"), "rename it")
    (tmp_path / "mine/clip/global.yaml").rename(tmp_path / "mine/clip/wide.yaml")
    assert "norm: 5" in cli("--config-dir", "mine", "clip=wide", "--cfg", "job").out


@pytest.mark.parametrize(
    "text", ["Röntgen (2024)/a=1.csv", "it's [here], ok.csv", "[a]", "2024", "a\\b c", "x:y#z"]
)
def test_paths_need_quoting_for_the_shell_only(text, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for typed in (text, f"~/{text}"):
        assert config_of("dataset=table", f"dataset.path={typed}").dataset.path == str(tmp_path / text)


def test_column_names_need_quoting_for_the_shell_only():
    typed = (
        "dataset.label=Cost (EUR)",
        "dataset.drop=[Größe (m),id]",
        "dataset.bounds={Größe (m):[0,3],age:[1,99]}",
    )
    dataset = config_of("dataset=table", *typed).dataset
    assert (dataset.label, dataset.drop) == ("Cost (EUR)", ["Größe (m)", "id"])
    assert dataset.bounds == {"Größe (m)": [0, 3], "age": [1, 99]}
