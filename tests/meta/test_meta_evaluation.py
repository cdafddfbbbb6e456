import json

import pytest
import torch
from meta_examples import PRUNING, as_tasks, configured, images, objective_of, problem_for
from scipy import stats

from dptrain.data.encoding import Encoding
from dptrain.data.rows import INPUT
from dptrain.errors import DptrainError
from dptrain.models import build_model
from dptrain.objectives.meta.adapt import adapted
from dptrain.objectives.meta.evaluation import disjoint_tasks
from dptrain.objectives.meta.task_settings import TaskShape
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.statistics import Statistics


def saved_module(config, problem):
    module = build_model(config.model, Encoding([1, 8, 8], ["a", "b", "c"]), training=False).module
    module.load_state_dict(problem.export())
    return module


def test_the_reported_accuracy_is_that_of_the_saved_model_on_the_stored_tasks(tmp_path):
    config = configured(**PRUNING)
    problem = problem_for(config, folder=tmp_path)
    problem.begin_step(9, 10)
    metrics, module, scores = problem.evaluate(True), saved_module(config, problem), []
    test, targets = as_tasks(images(), config).test, torch.arange(3).repeat_interleave(2)
    for task in json.loads((tmp_path / "test_tasks.json").read_text())["tasks"]:
        inputs = test.take(torch.tensor(task))[INPUT]
        outputs = adapted(objective_of(config), module, inputs[::2], targets)(inputs[1::2])
        scores.append((outputs.argmax(1) == targets).double().mean().item())
    low, high = stats.ttest_1samp(scores, 0).confidence_interval()
    assert metrics["test_accuracy"] == pytest.approx((low + high) / 2)
    assert metrics["test_accuracy_interval"] == pytest.approx((high - low) / 2)


def test_the_baseline_is_the_dense_untrained_model():
    problem = problem_for(configured(**PRUNING))
    untrained = problem.evaluate(True)["test_accuracy"]
    problem.begin_step(9, 10)
    problem.module.network.conv2.weight.data.fill_(torch.nan)
    metrics = problem.evaluate(True)
    assert metrics["baseline_accuracy"] == untrained > 0.5
    assert metrics["test_accuracy"] == 0
    assert "baseline_accuracy" not in problem.evaluate(False)


def test_a_look_and_the_noised_metrics_score_tasks_that_share_no_row(tmp_path):
    problem = problem_for(configured(), source=images((40,) * 8), folder=tmp_path)
    noise = [Statistics(1e-4, Keystream(new_key(None), "test")) for _ in range(2)]
    look, final = problem.noised_look(noise[0]), problem.noised_metrics(noise[1])
    assert list(look) == ["test_accuracy"] and list(final) == ["test_accuracy", "baseline_accuracy"]
    assert not list(tmp_path.iterdir())
    assert look["test_accuracy"].value == pytest.approx(final["test_accuracy"].value, abs=1e-3)
    assert look["test_accuracy"].value == pytest.approx(problem.evaluate(True)["test_accuracy"], abs=0.15)

    test = as_tasks(images((40,) * 8), configured()).test
    tasks = disjoint_tasks(test, TaskShape(3, 2, 2, personal=False))
    assert sorted(row for task in tasks for row in task) == list(range(120))


def test_a_stored_list_is_replayed_and_a_damaged_one_refused(tmp_path):
    problem_for(configured(), folder=tmp_path).evaluate(False)
    path = tmp_path / "test_tasks.json"
    stored = json.loads(path.read_text())
    path.write_text(json.dumps(stored | {"tasks": stored["tasks"][:1] * 2}))
    assert problem_for(configured(), folder=tmp_path).evaluate(True)["test_accuracy_interval"] == 0
    for text in (
        "{",
        "[]",
        json.dumps(stored | {"tasks": [[999] * 12]}),
        json.dumps(stored | {"test_rows": 1}),
    ):
        path.write_text(text)
        with pytest.raises(DptrainError, match="delete it"):
            problem_for(configured(), folder=tmp_path).evaluate(False)


def test_adapting_moves_the_kept_kernels_of_a_copy_and_no_others():
    config = configured(**PRUNING)
    problem = problem_for(config)
    problem.begin_step(9, 10)
    module, inputs = saved_module(config, problem), torch.randn(4, 1, 8, 8)
    result = adapted(objective_of(config), module, inputs, torch.tensor([0, 0, 1, 1]))
    before, after = module.conv3.weight, result[0].conv3.weight
    assert torch.equal(before == 0, after == 0)
    assert not torch.equal(before, after)
    assert result(inputs).shape == (4, 2)
    with pytest.raises(DptrainError, match="4 classes"):
        adapted(objective_of(config), module, inputs, torch.arange(4))
    with pytest.raises(DptrainError, match="diverged"):
        adapted(objective_of(config), module, inputs * torch.nan, torch.tensor([0, 0, 1, 1]))
