"""transformers must fetch no kernel from the hub. Its ways to fetch one are replaced here by lists."""

import json
import shutil
import sys
from importlib import metadata
from importlib.metadata import version
from types import ModuleType

import pytest
import tiny_lm
from support import assert_refused

from dptrain.errors import DptrainError
from dptrain.models.pretrained.hub_code import no_hub_kernels

transformers = pytest.importorskip("transformers", reason="needs the text extra")


@pytest.fixture
def fetched(monkeypatch):
    from transformers.integrations import hub_kernels

    found = []
    set_use_kernels = transformers.PreTrainedModel.set_use_kernels

    def fetch(name, **_):
        found.append(name)
        raise FileNotFoundError(name)

    def use_kernels(model, wanted, *_):
        if wanted:
            found.append("the default kernels")
        set_use_kernels(model, False)

    monkeypatch.setattr(hub_kernels, "is_kernels_available", lambda: True, raising=False)
    monkeypatch.setattr(hub_kernels, "_kernels_available", True, raising=False)  # as transformers 5.0 asks
    monkeypatch.setattr(metadata, "version", lambda name: "0.11" if name == "kernels" else version(name))
    monkeypatch.setattr(hub_kernels, "get_kernel_hub", fetch, raising=False)
    monkeypatch.setattr(transformers.PreTrainedModel, "set_use_kernels", use_kernels)
    return found


@pytest.fixture(params=["hf_lm", "hf_text"])
def settings(request, tmp_path):
    """Those of a run on a published model whose config.json names a kernel."""
    folder = shutil.copytree(tiny_lm.folder(), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"attn_implementation": "someone/attention"}
    (folder / "config.json").write_text(json.dumps(config))
    tiny_lm.write_csv(tmp_path / "texts.csv", ("text", "tone"), *[(f"a{row}", row % 2) for row in range(20)])
    own = {
        "hf_lm": ["objective=causal_lm", "dataset.text=text"],
        "hf_text": ["dataset.label=tone", "model.max_tokens=8"],
    }
    model = [f"model={request.param}", f"model.name={folder}", "model.tune=bias", *own[request.param]]
    return ["dataset=text", "dataset.path=texts.csv", *model, "noise=none", "train.steps=1"]


def test_neither_the_default_kernels_nor_a_named_one_are_fetched(cli, settings, fetched):
    result = cli(*settings)
    assert result.status == 0, result.err
    assert fetched == []


def test_a_model_that_needs_a_kernel_is_refused(cli, settings, fetched, monkeypatch):
    from transformers.integrations import hub_kernels

    monkeypatch.setattr(
        transformers.GPT2Model, "post_init", lambda _: hub_kernels.get_kernel("someone/layer")
    )
    assert_refused(cli(*settings), "someone/layer", "no downloaded code")
    assert fetched == []
    with pytest.raises(FileNotFoundError):  # afterwards the caller's own transformers is as it was
        hub_kernels.get_kernel("someone/layer")


def test_the_guard_fails_closed_if_transformers_renames_its_way_to_fetch(monkeypatch):
    from transformers.integrations import hub_kernels

    monkeypatch.delattr(hub_kernels, "get_kernel_hub", raising=False)
    monkeypatch.setitem(sys.modules, "kernels", ModuleType("kernels"))
    with pytest.raises(DptrainError, match="pip uninstall kernels"), no_hub_kernels("a/model"):
        pass
    monkeypatch.delitem(sys.modules, "kernels")  # as if transformers imported it only when it is needed
    with pytest.raises(ImportError, match="halted"), no_hub_kernels("a/model"):
        import kernels  # noqa: F401
    assert "kernels" not in sys.modules
