"""What a release stored still opens, continues, and is stored the same way today.

Only the scripts and public names are used, so these tests hold however the package is arranged.
`fixtures/formats/record.py` made `every_task/`. If a test fails, mend the code, not the sample.
"""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import official_bert
import official_bert.optimization
from official_bert.modeling import BertConfig
from tests.fixtures.formats.later_tasks import record as later_tasks
from tests.support import FIXTURES, MINI_BERT, read_results, run

STORED = FIXTURES / "formats" / "version_1"
LATER = FIXTURES / "formats" / "version_2"
SAMPLES = FIXTURES / "formats" / "every_task"
RECORDED = json.loads((SAMPLES / "expected" / "recorded.json").read_text())
RUNS = RECORDED["runs"]
LATER_ANSWERS = json.loads((later_tasks.HERE / "answers.json").read_text())
LATER_SETTINGS = {"lora_rank", "chosen settings", "calibrates", "head_init"}
KERAS_BATCH = {name: np.int32(rows) for name, rows in RECORDED["keras_batch"].items()}


@pytest.fixture
def in_a_copy(tmp_path, monkeypatch):
    """The recorded commands name their files relative to the samples' folder."""
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))


def close_to(expected):
    """Equal to nested JSON, but for rounding in its floats."""
    if isinstance(expected, dict):
        return {key: close_to(value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [close_to(value) for value in expected]
    return pytest.approx(expected, rel=1e-5, abs=1e-5) if isinstance(expected, float) else expected


def read_json(path):
    return json.loads(Path(path).read_text())


def tensor_types(prefix):
    reader = tf.train.load_checkpoint(str(prefix))
    dtypes = reader.get_variable_to_dtype_map()
    return {n: (shape, dtypes[n]) for n, shape in reader.get_variable_to_shape_map().items()}


def stored_run(prefix):
    return json.loads(tf.train.load_checkpoint(str(prefix)).get_tensor("run"))


@pytest.mark.parametrize("name", RUNS)
def test_a_model_folder_of_each_task_gives_its_recorded_answer(name):
    answer = official_bert.load(SAMPLES / name)(*RUNS[name]["question"])
    as_json = json.loads(json.dumps(answer, default=lambda array: array.tolist()))
    assert as_json == close_to(RUNS[name]["answer"])


@pytest.mark.parametrize("name", LATER_ANSWERS)
def test_a_folder_of_each_later_task_gives_its_recorded_answer(name):
    sample = LATER_ANSWERS[name]
    model = official_bert.load(later_tasks.HERE / name)
    assert model(sample["question"]) == close_to(sample["answer"])


@pytest.mark.parametrize("sample", [later_tasks.Coreference])
def test_a_coreference_model_is_stored_with_the_recorded_names(trained, sample):
    recorded = read_json(later_tasks.HERE / "coreference.json")
    assert later_tasks.layout_of(trained(sample).output_dir) == recorded


@pytest.mark.parametrize("name", RUNS)
def test_a_resume_state_of_each_task_continues_to_the_recorded_weights(
    name, in_a_copy, eager_steps
):
    sample, expected = RUNS[name], RUNS[name]["continued"]
    result = run(sample["script"], **sample["flags"] | expected["flags"], output_dir=name)
    assert "Continuing from step 2" in result.out
    state = tf.train.load_checkpoint(prefix := f"{name}/resume/state-4")
    with np.load(f"expected/{name}.npz") as weights:
        for key, values in weights.items():
            np.testing.assert_allclose(state.get_tensor(key), values, 0, 1e-5, err_msg=key)
    assert stored_run(prefix)["history"] == close_to(expected["history"])
    assert Path(tf.train.latest_checkpoint(name)).name == expected["model"]


@pytest.mark.parametrize("name", RUNS)
def test_a_fresh_run_stores_the_recorded_settings_and_names(name, in_a_copy, eager_steps):
    """A resumed run skips settings that it cannot find, so only this notices a renamed one."""
    run(RUNS[name]["script"], **RUNS[name]["flags"], output_dir="fresh")
    state = "resume/state-2"
    fresh, recorded = stored_run(f"fresh/{state}"), stored_run(f"{name}/{state}")
    assert fresh.pop("history").keys() == recorded.pop("history").keys()
    added = fresh["settings"].keys() - recorded["settings"].keys()
    assert added <= LATER_SETTINGS
    assert fresh | {"settings": {n: fresh["settings"][n] for n in recorded["settings"]}} == recorded
    for file in ("official_bert.json", "bert_config.json"):
        assert read_json(f"fresh/{file}") == read_json(f"{name}/{file}")
    assert tensor_types(f"fresh/{state}") == tensor_types(f"{name}/{state}")
    assert tensor_types("fresh") == tensor_types(name)


def test_a_stored_teacher_cache_is_used(in_a_copy):
    sample, cache = RUNS["task_distillation"], Path("task_distillation/teacher_cache")
    before = sorted(cache.rglob("*"))
    result = run(sample["script"], **sample["flags"], output_dir="task_distillation")
    assert "8 of 8 are in" in result.out
    assert sorted(cache.rglob("*")) == before


@pytest.mark.parametrize("family", RECORDED["keras"])
def test_a_keras_file_gives_its_recorded_outputs(family):
    model = keras.saving.load_model(SAMPLES / "keras" / f"{family}.keras")
    assert model(KERAS_BATCH).numpy().tolist() == close_to(RECORDED["keras"][family]["logits"])


def test_a_keras_file_trains_on_with_its_optimizer_state():
    model = keras.saving.load_model(SAMPLES / "keras" / "bert.keras")
    assert isinstance(model.optimizer, official_bert.optimization.AdamWeightDecayOptimizer)
    assert int(model.optimizer.iterations) == 1
    model.train_on_batch(KERAS_BATCH, np.int32([0, 1]))
    expected = RECORDED["keras"]["bert"]["logits_after_a_step"]
    assert model(KERAS_BATCH).numpy().tolist() == close_to(expected)


def test_a_hub_encoder_gives_its_recorded_vector():
    sample = RECORDED["hub_encoder"]
    vector = official_bert.load(SAMPLES / "encoder.tar.gz").embed(sample["text"])
    assert vector.tolist() == close_to(sample["vector"])


def test_a_plain_bert_keeps_the_keys_of_its_config():
    """One more key in a folder's config would make the folder version 2."""
    keys_of_2018 = read_json(MINI_BERT / "bert_config.json").keys()
    assert read_json(SAMPLES / "pretraining" / "bert_config.json").keys() == keys_of_2018
    assert BertConfig(vocab_size=10).to_dict().keys() == {
        *keys_of_2018,
        "gelu_form",
        "layer_norm_eps",
    }


@pytest.mark.skipif(
    RECORDED["corpus"]["versions"] != [np.__version__, *sys.version_info[:2]],
    reason="unfinished work is only taken up under the same NumPy and Python",
)
def test_unfinished_corpus_work_goes_on_to_the_recorded_records(in_a_copy):
    sample = RECORDED["corpus"]
    os.utime(sample["flags"]["input_file"], ns=(sample["time_ns"],) * 2)  # in the fingerprint
    result = run("create_pretraining_data", **sample["flags"])
    assert "Resuming the unfinished work" in result.out
    written = {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in Path("corpus").iterdir()}
    assert written == sample["sha256"]


def test_a_version_1_model_folder_gives_its_recorded_answer():
    result = official_bert.load(STORED / "model")("a b c")
    expected = json.loads((STORED / "answer.json").read_text())
    assert result["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)


@pytest.mark.parametrize("family", ["roberta", "deberta-v2", "modernbert"])
def test_a_version_2_model_folder_gives_its_recorded_answer(family):
    result = official_bert.load(LATER / family)("The tide is out.", "Bread needs salt.")
    expected = json.loads((LATER / "answers.json").read_text())[family]
    assert result["probabilities"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("objective", ["roberta", "albert"])
def test_version_1_unmasked_records_are_read(objective, tmp_path):
    flags = {"input_file": STORED / f"{objective}.tfrecord", "max_eval_steps": 1}
    flags |= {"init_checkpoint": MINI_BERT, "objective": objective, "output_dir": tmp_path}
    run("run_pretraining", "--do_eval", **flags)
    expected = json.loads((STORED / "record_losses.json").read_text())[objective]
    assert read_results(tmp_path)["loss"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_a_version_1_resume_state_continues(tmp_path):
    folder = shutil.copytree(STORED / "model", tmp_path / "model")
    flags = {"train_file": STORED / "rows.csv", "train_batch_size": 4, "num_train_epochs": 3}
    assert (
        "Continuing from step 4"
        in run("run_classifier", "--do_train", **flags, output_dir=folder).out
    )
    before, after = (tf.train.load_checkpoint(f"{folder}/resume/state-{step}") for step in (4, 6))
    assert np.all(
        after.get_tensor("output_weights/adam_v")
        >= 0.998 * before.get_tensor("output_weights/adam_v")
    )
