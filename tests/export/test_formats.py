"""The `huggingface`, `tf1` and `litert` formats, and what a command says about a model."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import official_bert
from official_bert.checkpoints.source import open_model
from tests.export_support.models import exported, model
from tests.export_support.session_loader import Session
from tests.support import FIXTURES, MINI_BERT, refusal, run


def padded(rows, width):
    draw = np.random.default_rng(width)
    mask = np.arange(width) < np.linspace(width, 1, rows)[:, None]
    ids, types = draw.integers(1500, size=mask.shape), draw.integers(2, size=mask.shape)
    inputs = {"input_word_ids": ids, "input_mask": mask, "input_type_ids": types}
    return {name: values.astype(np.int32) for name, values in inputs.items()}


def litert(name, *switches):
    path = exported(name, "litert", *switches) / "model.tflite"
    return Interpreter(str(path)).get_signature_runner("serving_default")


@pytest.mark.parametrize("name", ["classifier", "pretraining"])
def test_a_folder_that_transformers_wrote_is_written_back_as_it_was(tmp_path, name):
    original = FIXTURES / "transformers" / name
    flags = {"init_checkpoint": original, "vocab_file": tmp_path / "vocab.txt"}
    flags["vocab_file"].write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")
    run("export_model", format="huggingface", export_dir=(copy := tmp_path / "copy"), **flags)
    found, expected = (
        safetensors.numpy.load_file(f / "model.safetensors") for f in (copy, original)
    )
    np.testing.assert_equal(found, {k: v for k, v in expected.items() if ".decoder." not in k})
    found, expected = (json.loads((f / "config.json").read_text()) for f in (copy, original))
    for key in found.keys() - {"problem_type", "label2id"}:
        assert found[key] == expected[key], key


@pytest.mark.parametrize("format", ["huggingface", "tf1"])
@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_model_folder_answers_as_its_source_does(name, format):
    texts = [["The city", "größer"]] * (2 if name == "classifier" else 1)
    found, expected = official_bert.load(exported(name, format)), official_bert.load(model(name))
    assert found(*texts) == expected(*texts)


def test_a_scaled_regressor_gives_transformers_its_real_scores(tmp_path):
    shutil.copytree(model("regressor"), source := tmp_path / "source")
    known = dataclasses.replace(open_model(source).metadata, score_mean=50.0, score_scale=7.0)
    known.save(str(source / "official_bert.json"))
    run("export_model", init_checkpoint=source, format="huggingface", export_dir=tmp_path / "copy")
    unscaled = official_bert.load(model("regressor"))("The city")
    assert official_bert.load(tmp_path / "copy")("The city") == pytest.approx(50 + 7 * unscaled)


def test_a_format_that_cannot_abstain_says_so(tmp_path):
    folder = shutil.copytree(model("classifier"), tmp_path / "model")
    open_model(folder).metadata.updated(abstain_below=0.7).save(f"{folder}/official_bert.json")
    result = run("export_model", init_checkpoint=folder, format="tf1", export_dir=tmp_path / "out")
    assert "cannot abstain" in result.err + result.out


def test_the_2018_gelu_is_named_for_transformers():
    config = json.loads((exported("classifier", "huggingface") / "config.json").read_text())
    assert (config["hidden_act"], config["pad_token_id"]) == ("gelu_pytorch_tanh", 311)


def test_tf1_gives_back_the_2018_zip():
    folder = exported("pretrained", "tf1")
    for name in ("vocab.txt", "bert_model.ckpt.data-00000-of-00001"):
        assert (folder / name).read_bytes() == (MINI_BERT / name).read_bytes()
    found, expected = (
        json.loads((f / "bert_config.json").read_text()) for f in (folder, MINI_BERT)
    )
    assert found == expected


def test_tf1_drops_the_step_and_warns_of_other_arithmetic(tmp_path):
    flags = {"init_checkpoint": model("regressor"), "export_dir": tmp_path}
    assert "erf GELU" in run("export_model", format="tf1", **flags).err
    assert "global_step" not in open_model(tmp_path).weights.shapes


@pytest.mark.parametrize("format", ["huggingface", "tf1", "litert"])
def test_a_model_is_never_overwritten(tmp_path, format):
    shutil.copytree(MINI_BERT, folder := tmp_path / "model")
    flags = {"init_checkpoint": model("classifier"), "export_dir": folder}
    assert "already holds a model" in refusal("export_model", format=format, **flags)


@pytest.mark.parametrize("name", ["classifier", "answerer"])
def test_litert_gives_the_served_outputs_at_any_shape(name):
    runner, session = litert(name), Session(exported(name, "serving") / "1")
    for inputs in (padded(1, 5), padded(3, 24), padded(2, 1)):
        found, expected = runner(**inputs), session("ids", **inputs)
        if name == "classifier":
            found = {"probabilities": tf.nn.softmax(found["logits"])}
        assert found
        for key, value in found.items():
            np.testing.assert_allclose(value, expected[key], atol=1e-5)


def test_litert_gives_hidden_states_for_a_model_without_a_head():
    inputs = padded(3, 9)
    found, expected = litert("pretrained")(**inputs), official_bert.load(MINI_BERT).encoder(inputs)
    for key in ("pooled_output", "sequence_output"):
        np.testing.assert_allclose(found[key], expected[key], atol=1e-5)


def test_int8_is_smaller_and_close():
    folders = exported("classifier", "litert"), exported("classifier", "litert", "--int8")
    whole, small = ((folder / "model.tflite").stat().st_size for folder in folders)
    assert small < 0.45 * whole  # the graph is much of so small a model
    found, expected = (litert("classifier", *s)(**padded(8, 20)) for s in (["--int8"], []))
    np.testing.assert_allclose(found["logits"], expected["logits"], atol=0.1)


def test_a_command_names_the_labels_of_a_bare_checkpoint(tmp_path):
    def described(folder, *switches, **flags):
        flags |= {"init_checkpoint": model("bare_classifier"), "export_dir": tmp_path / folder}
        run("export_model", *switches, format="tf1", **flags)
        known = open_model(tmp_path / folder).metadata
        return known.labels, known.text_pair

    assert described("a", task_name="rte") == (["entailment", "not_entailment"], True)
    assert described("b", task_name="sst-2", labels="bad, good") == (["bad", "good"], False)
    assert described("c", "--text_pair") == (["0", "1"], True)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("bare_classifier", {"task_name": "mnli"}, "2 classes, which does not fit MNLI"),
        ("bare_classifier", {"labels": "a,a"}, "one name of its own"),
        ("bare_classifier", {"labels": "a,b,c"}, "one name of its own"),
        ("answerer", {"labels": "a,b"}, "no such head"),
        ("classifier", {"doc_stride": 4}, "are for question answering"),
        ("answerer", {"max_seq_length": 161}, "160 positions"),
        ("classifier", {"int8": True}, "--format=litert"),
        ("classifier", {"archive": True}, "--format=hub"),
    ],
)
def test_flags_that_do_not_fit_are_refused(tmp_path, name, flags, message):
    flags = {**flags, "init_checkpoint": model(name), "export_dir": tmp_path / "out"}
    assert message in refusal("export_model", format="serving", **flags)
    assert not (tmp_path / "out").exists()
