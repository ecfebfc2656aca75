"""What every task that trains must keep. A task in the registry with no sample fails here."""

import importlib
import shutil

import numpy as np
import pytest

import official_bert
from official_bert import tasks
from official_bert.checkpoints.formats.bundle import Bundle, numbered_bundles
from official_bert.settings import TrainingSettings
from tests.export_support.portability import ALLOWED_OPS, ops_in
from tests.support import ROOT, read_results, untraced
from tests.tasks.sample import largest_difference, weights_in

TASKS = [name for name in tasks.FOLDERS if issubclass(tasks.settings_type(name), TrainingSettings)]


def samples_of(task):
    if not (ROOT / "tests" / "tasks" / (folder := tasks.FOLDERS[task]) / "sample.py").exists():
        return []
    listed = importlib.import_module(f"tests.tasks.{folder}.sample").SAMPLES
    return [kind for kind in listed if kind.task == task]


SAMPLES = [kind for task in TASKS for kind in samples_of(task)]


@pytest.fixture(params=SAMPLES, ids=lambda kind: kind.__name__)
def sample(request, trained):
    return trained(request.param)


def state_at(folder, step):
    """The weights and the optimizer's moments."""
    state = Bundle(f"{folder}/resume/state-{step}")
    return {name: state.read(name) for name in state.shapes if name != "run"}


def saved_steps(folder):
    return sorted(numbered_bundles(f"{folder}/resume/state"))


def assert_same_run(folder, sample):
    """Bit for bit: the last state, and the model, which may be an earlier and better one."""
    last = saved_steps(sample.output_dir)[-1]
    assert largest_difference(state_at(folder, last), state_at(sample.output_dir, last)) == 0
    assert largest_difference(weights_in(folder), weights_in(sample.output_dir)) == 0


def close_to(expected, tolerance):
    if isinstance(expected, dict):
        return {key: close_to(value, tolerance) for key, value in expected.items()}
    if isinstance(expected, list):
        return [close_to(value, tolerance) for value in expected]
    return pytest.approx(expected, **tolerance) if isinstance(expected, float) else expected


@pytest.mark.parametrize("task", TASKS)
def test_it_has_a_sample(task):
    assert samples_of(task), f"Add one to SAMPLES in tests/tasks/{tasks.FOLDERS[task]}/sample.py."


def test_it_learns(sample):
    sample.has_learnt(read_results(sample.output_dir))


def test_it_resumes_exactly(sample, tmp_path):
    *_, earlier, last = saved_steps(sample.output_dir)
    unwritten = shutil.ignore_patterns(f"*-{last}.*")
    folder = shutil.copytree(sample.output_dir, tmp_path / "killed", ignore=unwritten)
    result = sample.run(**sample.training, output_dir=folder)
    assert f"Continuing from step {earlier}," in result.out
    assert_same_run(folder, sample)


def test_any_split_of_the_batch_gives_the_same_update(sample):
    with untraced():
        whole = sample.short_run("whole", distribution_strategy="one_device")
    assert largest_difference(weights_in(sample.split_run), weights_in(whole)) < 1e-5
    state = state_at(whole, steps := saved_steps(whole)[-1])
    assert steps > 1 and np.any(state["bert/encoder/layer_0/output/dense/kernel/adam_m"])


def test_rows_in_memory_give_the_scripts_weights(sample, tmp_path):
    dev = sample.dev if sample.training.get("keep_best") else None
    official_bert.train(
        sample.task, sample.train, eval_data=dev, **sample.training, output_dir=tmp_path
    )
    assert_same_run(tmp_path, sample)


def test_evaluate_gives_the_scripts_scores(sample):
    expected = sample.own_scores(read_results(sample.output_dir))
    found = official_bert.evaluate(sample.model, sample.dev)
    assert found == close_to(expected, {"rel": 1e-6, "abs": 1e-7})  # the file has float32


def test_the_script_load_predict_and_the_server_agree(sample):
    expected = sample.loaded(sample.model)
    assert len(expected) == len(sample.test)
    rows = official_bert.predict(sample.model, sample.test)
    assert all(row.items() >= given.items() for row, given in zip(rows, sample.test, strict=True))
    answers = {"predict": sample.predicted(rows)}
    if sample.writes_predictions:
        answers["script"] = sample.written(sample.output_dir)
    if sample.is_served:
        answers["server"] = sample.served(sample.session)
        assert ops_in(sample.export_dir / "1") <= ALLOWED_OPS
    for source, found in answers.items():
        assert len(found) == len(expected) and found[0], source
        shared = [{key: row[key] for key in found[0]} for row in expected]
        assert found == close_to(shared, sample.tolerance), source
