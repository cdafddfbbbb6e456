"""Hydra's flags, tab completion, quoting, and settings that do nothing."""

import os
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
import yaml
from support import assert_refused, config_of

import dptrain
from dptrain.cli.flags import CommandLine
from dptrain.config.composition import composed
from dptrain.config.idle_settings import idle_notes, why_refused
from dptrain.config.overrides import as_words, by_key
from dptrain.findings.about_settings import (
    AuditChange,
    AuditDiffers,
    CurveObstacle,
    IdleInJob,
    IdleSettings,
    KernelFault,
    NoiseKernelUnused,
    NotOfThisOption,
    WeakerAuditBound,
    WhyIdle,
)
from dptrain.reports import wording


def saved(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


@pytest.mark.parametrize("how", [["hydra.run.dir=run/0"], ["-m", "hydra.sweep.dir=run"]])
def test_paths_and_modules_come_from_the_launch_folder_under_chdir(cli, tmp_path, monkeypatch, how):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.delitem(sys.modules, "launch_folder_net", raising=False)
    np.savez(tmp_path / "a.npz", x_train=np.eye(40, 3, dtype=np.float32), y_train=np.arange(40) % 2)
    (tmp_path / "launch_folder_net.py").write_text("from torch import nn\nnet = lambda s, n: nn.Linear(3, n)")
    own = "dataset=arrays", "dataset.path=a.npz", "model=custom", "model.target=launch_folder_net:net"
    result = cli(*own, "noise=none", "train.steps=1", "hydra.job.chdir=true", *how)
    assert result.status == 0, result.err
    assert saved(tmp_path / "run/0")["dataset"]["path"] == str(tmp_path / "a.npz")


def test_a_pretrained_folder_comes_from_the_launch_folder_under_chdir(cli, tmp_path, monkeypatch):
    names = []
    monkeypatch.setattr("dptrain.cli.launch.start", lambda now, *_: names.append(now.config.model.name) or {})
    (tmp_path / "net").mkdir()
    for name in ("net", "hub/net"):
        cli("model=timm", f"model.name={name}", "hydra.job.chdir=true")
    assert names == [str(tmp_path / "net"), "hub/net"]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_installs_and_answers_in_every_shell(cli, monkeypatch, shell):
    script = cli("-sc", f"install={shell}")
    assert script.status == 0 and "complete " in script.out and "dptrain" in script.out
    assert "complete -" in cli("--shell-completion", f"uninstall={shell}").out
    monkeypatch.setenv("COMP_LINE", "dptrain clip=a")
    assert cli("-sc", f"query={shell}").out.split() == ["clip=adaptive", "clip=automatic"]


@pytest.mark.parametrize(
    ("typed", "answers"),
    [
        ("e", "epsilon evaluate experiment= explain export"),
        ("cli", "clip. clip="),
        ("epsilon clip=adaptive clip.q", "clip.quantile="),
        ("-m clip=adaptive,global clip.q", "clip.quantile="),
        ("dataset=table dataset.path=Größe(1).csv dataset.la", "dataset.label="),
        ("dataset.path=./da", "dataset.path=./data.csv"),
        ("dataset.path=./gone/", ""),
        ("resume o", ""),  # so that the shell offers outputs/
        ("--no-such-flag", ""),
        ("clip=mistaken se", ""),
        ("nothing.here", ""),
    ],
)
def test_completion_knows_commands_options_keys_and_files(cli, tmp_path, monkeypatch, typed, answers):
    for name in ("data.csv", "da$(date).csv"):  # bash would run the second
        (tmp_path / name).touch()
    monkeypatch.setenv("COMP_LINE", f"dptrain {typed}")
    result = cli("-sc", "query=bash")
    assert (result.out.split(), result.err) == (answers.split(), "")


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_takes_the_script_and_gives_it_up(cli):
    install, uninstall = (cli("-sc", f"{action}=bash").out for action in ("install", "uninstall"))
    script = f"{install}\ncomplete -p dptrain\n{uninstall}\ncomplete -p"
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env={"PATH": os.defpath})
    assert done.stdout.count("dptrain") == 1


def test_flags_are_read_as_hydra_reads_them(cli, tmp_path):
    assert "norm: 2" in cli("clip=per_layer", "--cfg", "job", "clip.norm=2").out
    assert cli("--version").out.startswith("dptrain 0.")
    (tmp_path / "a=b/site").mkdir(parents=True)
    (tmp_path / "a=b/site/big.yaml").write_text("# @package _global_\nseed: 7\n")
    assert "seed: 7" in cli("-cd", "a=b", "+site=big", "-c", "job").out


@pytest.mark.parametrize("flag", ["--multi", "++hydra.mode=MULTIRUN"])
def test_every_way_to_ask_for_a_sweep_is_one(flag):
    assert CommandLine.of(["seed=1,2", flag]).is_sweep()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-m --cfg job", "do not go together"),
        ("--resolve", "goes with --cfg job"),
        ("--experimental-rerun gone.pickle", "dptrain resume"),
        ("-sc install=tcsh", "bash, fish, zsh"),
        ("model=timm model.tune=other", "model.tune=other is not one of head, bias, lora, all"),
        ("model=timm model.tune=epochs --cfg job --resolve", "not one of head"),
        ("-m compress=none,mask compress.percentile=0.1", "does nothing with the compress chosen"),
    ],
)
def test_a_mistaken_line_gets_a_short_message(cli, words, message):
    assert_refused(cli(*words.split()), message)


@pytest.mark.parametrize(
    ("words", "key", "values"),
    [
        ("dataset=table,text dataset.path=/F", "dataset.path", ["/F", "/F"]),
        ("compress=none,topk compress.percentile=0.1", "compress.percentile", ["absent", 0.1]),
        ("noise.decay=none,exp noise.decay_rate=0.01", "noise.decay_rate", [None, 0.01]),
    ],
)
def test_a_setting_that_acts_in_some_job_of_a_sweep_is_accepted(cli, monkeypatch, words, key, values):
    jobs, (group, name) = [], key.split(".")
    monkeypatch.setattr("dptrain.cli.launch.start", lambda settings, *_: jobs.append(settings.plain) or {})
    result = cli("-m", *words.split())
    assert [job[group].get(name, "absent") for job in jobs] == values, result.err
    assert result.out.count(f"{key} is left out of this job") == len(set(values)) - 1


@pytest.mark.parametrize(
    ("cause", "idle", "acting", "finding"),
    [
        ("noise.kind", "none", "gaussian", NotOfThisOption("noise.decay", "noise", "none")),
        ("noise.kind", "none", "gaussian", IdleInJob("privacy.epsilon", WhyIdle.NOISE_IS_NONE)),
        ("train.augmentations", None, 2, IdleInJob("train.flip", WhyIdle.NO_AUGMENTATIONS)),
        ("model.tune", "head", "lora", IdleInJob("model.rank", WhyIdle.NOT_LORA)),
        ("device.precision", "bf16", "fp16", IdleInJob("device.loss_scale", WhyIdle.NOT_FP16)),
        ("optimizer.kind", "sgd", "adam", NotOfThisOption("optimizer.beta2", "optimizer", "sgd")),
    ],
)
def test_which_jobs_leave_a_setting_out(cause, idle, acting, finding):
    assert why_refused(finding.key, {cause: idle}) == finding
    assert why_refused(finding.key, {cause: acting}) is None


@pytest.mark.parametrize(
    ("typed", "idle", "reason"),
    [
        ("compress.error_feedback=true", "compress.error_feedback", WhyIdle.ALL_COORDINATES_KEPT),
        (
            "compress=random compress.refresh=5",
            "compress=random compress.refresh",
            WhyIdle.ALL_COORDINATES_KEPT,
        ),
        (
            "objective=meta objective.first_order=true objective.cg_steps=2",
            "objective.cg_steps",
            WhyIdle.FIRST_ORDER,
        ),
        ("objective=meta objective.gate_l1=0.1", "objective.gate_l1", WhyIdle.NOTHING_PRUNED),
        ("noise.multiplier=0 noise.decay=exp", "noise.decay", WhyIdle.MULTIPLIER_IS_ZERO),
        ("train.steps=5 train.epochs=2", "train.epochs", WhyIdle.STEPS_GIVEN),
        (
            "train.steps=5 optimizer.warmup_steps=5 optimizer.schedule=cosine",
            "optimizer.schedule",
            WhyIdle.WARMUP_THROUGHOUT,
        ),
        ("train.steps=5 compress.percentile=0.5 compress.error_feedback=true", "", None),
    ],
)
def test_an_idle_setting_is_found(typed, idle, reason):
    settings, _ = composed(typed.split())
    expected = [IdleSettings(tuple(idle.split()), reason)] if idle else []
    assert idle_notes(settings, by_key(typed.split())) == expected


def test_epsilon_notes_idle_settings(cli):
    result = cli(
        "epsilon", "dataset.size=1000", "noise.multiplier=0", "compress=random", "compress.refresh=5"
    )
    assert result.status == 0
    assert "Note: compress=random and compress.refresh do nothing: compress.percentile=1" in result.err


def test_every_reason_of_a_finding_has_words():
    findings = [
        *(IdleInJob("key", reason) for reason in WhyIdle),
        *map(AuditDiffers, AuditChange),
        *map(WeakerAuditBound, CurveObstacle),
        *map(NoiseKernelUnused, KernelFault),
    ]
    assert len(set(map(wording.words, findings))) == len(findings)


def test_training_notes_idle_settings_from_the_command_and_from_python(cli):
    words = ["compress.error_feedback=true", "noise=none", "train.steps=1"]
    out = cli(*words, "hydra.sweep.dir=sweep").out
    assert "Note: compress.error_feedback does nothing" in out and "hydra.sweep.dir does nothing" in out
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dptrain.run(words)
    assert [each.category for each in caught if "error_feedback does" in str(each.message)] == [
        dptrain.DptrainWarning
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (r"a=C:\data\new.csv b=1", [r"a=C:\data\new.csv", "b=1"]),
        (r'a="C:\My Data\" b=\\server\share\x', ["a=C:\\My Data\\", r"b=\\server\share\x"]),
        (r"a=..\O'Brien\ b=D:\ c=it\'s", ["a=..\\O'Brien\\", "b=D:\\", "c=it's"]),
        (r"a=(\d+)\.png 'b=x y\z'", [r"a=(\d+)\.png", r"b=x y\z"]),
        (
            r"a=my\ file.csv b=C:\\data 'c=[x, y]' d=" + '"\'"',
            ["a=my file.csv", r"b=C:\data", "c=[x, y]", "d='"],
        ),
    ],
)
def test_a_string_of_overrides_keeps_windows_paths_and_still_takes_escapes(text, words):
    assert as_words(text) == words


def test_backslashes_reach_the_settings_and_an_open_quote_is_named():
    settings, _ = composed(as_words(r"dataset=text dataset.path=C:\a\b.csv model=hf_text model.name=\\pc\m"))
    assert settings["dataset"]["path"].endswith(r"C:\a\b.csv") and settings["model"]["name"] == r"\\pc\m"
    with pytest.raises(dptrain.DptrainError, match="a quote is not closed"):
        dptrain.run("dataset.label='y")


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("label", "Cost, EUR", "Cost, EUR"),
        ("drop", "Cost, EUR", ["Cost", "EUR"]),  # which the table's reader joins again
        ("drop", "Dose, 1.50", ["Dose", "1.50"]),
        ("drop", "['Cost, EUR',Größe (m)]", ["Cost, EUR", "Größe (m)"]),
        ("drop", '"Cost, EUR",id', ["Cost, EUR", "id"]),
        ("bounds", "{Cost, EUR:[0,9],age:[1,2]}", {"Cost, EUR": [0, 9], "age": [1, 2]}),
        ("bounds", "{'Cost, EUR':[0,9]}", {"Cost, EUR": [0, 9]}),
        ("categories", "{a b:[x,'y, z:1']}", {"a b": ["x", "y, z:1"]}),
    ],
)
def test_a_comma_in_a_name_survives(key, typed, value):
    assert getattr(config_of("dataset=table", f"dataset.{key}={typed}").dataset, key) == value


def test_a_comma_in_a_key_of_a_python_mapping_survives():
    words = as_words({"dataset": "table", "dataset.bounds": {"Cost, EUR": [0, 9]}})
    assert config_of(*words).dataset.bounds == {"Cost, EUR": [0, 9]}
