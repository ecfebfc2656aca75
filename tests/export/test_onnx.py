"""The `onnx` format, in stock ONNX Runtime and through `load`. `tests/tasks` has each task."""

import collections
import json
import os
import shutil
from unittest import mock

import numpy as np
import onnx
import pytest
import tokenizers

import official_bert
from official_bert.batching.examples import Examples
from official_bert.checkpoints.formats import onnx_folder
from official_bert.errors import BertError
from official_bert.export import onnx as onnx_export
from official_bert.export import onnx_graph
from official_bert.tasks.tagging.head import FeatureTagging
from official_bert.tokenization import FullTokenizer
from official_bert.tokenization.base import Template
from official_bert.training import onnx_predictor
from official_bert.training.predictor import Predictor
from tests.family_support import write_folder
from tests.samples import WORDS, mini_bert, random_examples
from tests.support import MINI_BERT, refusal, run
from tests.task_support import write_json_lines

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime  # noqa: E402

pytestmark = pytest.mark.slow
TEXTS = ["the", "a Longer téxt, with more in it", "", "and one of another length"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("onnx")


@pytest.fixture(scope="module")
def model(root):
    return official_bert.load(write_folder(root / "model", "bert"))


@pytest.fixture(scope="module")
def export(root, model):
    run("export_model", init_checkpoint=root / "model", format="onnx", export_dir=root / "float")
    return root / "float"


@pytest.fixture
def copy(export, tmp_path):
    return shutil.copytree(export, tmp_path / "copy")


def probabilities(model, texts=TEXTS):
    return np.array([[*answer["probabilities"].values()] for answer in model(texts)])


def padded_inputs(export, texts, width=None):
    tokenizer = tokenizers.Tokenizer.from_file(str(export / "tokenizer.json"))
    tokenizer.enable_padding(length=width)
    encoded = tokenizer.encode_batch(texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(e, field) for e in encoded]) for name, field in fields.items()}


def test_stock_libraries_run_it(model, export):
    onnx.checker.check_model(export / "model.onnx", full_check=True)
    pairs = [(text, "a second text") for text in TEXTS]
    session = onnxruntime.InferenceSession(export / "model.onnx")
    (logits,) = session.run(["logits"], padded_inputs(export, pairs, 39))
    np.testing.assert_allclose(logits, model._logits(*zip(*pairs, strict=True)), atol=1e-5)


def test_dense_layers_skip_padding_and_the_last_block_reads_one_token_a_text(export, tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = onnxruntime.InferenceSession(export / "model.onnx", options)
    session.run(None, inputs := padded_inputs(export, TEXTS, 39))
    with open(session.end_profiling()) as file:
        nodes = [event["args"] for event in json.load(file) if event["cat"] == "Node"]

    def shapes(op):
        return [node["input_type_shape"][0]["float"] for node in nodes if node["op_name"] == op]

    lengths, layers = inputs["attention_mask"].sum(axis=1), len(shapes("Softmax"))
    rows = [shape[0] for shape in shapes("Gemm")]
    assert rows.count(lengths.sum()) == 4 * layers - 3 and set(rows) == {lengths.sum(), len(TEXTS)}
    assert {shape[-1] for shape in shapes("Softmax")} == {lengths.max()}
    counts = collections.Counter(node["op_name"] for node in nodes)
    assert counts["LayerNormalization"] == 2 * layers + 1
    assert counts["Gelu"] == counts["FusedMatMul"] == layers


@pytest.mark.parametrize(
    ("family", "head"),
    [
        ("deberta-v2", "ForTokenClassification"),
        ("modernbert", "Model"),
        ("longformer", "ForSequenceClassification"),
        ("xlnet", "ForQuestionAnswering"),
    ],
)
def test_other_arithmetic_needs_no_code_of_its_own(family, head, tmp_path):
    model = official_bert.load(write_folder(tmp_path / "m", family, head), max_seq_length=32)
    model.export(tmp_path / "onnx", "onnx")
    loaded, draw = official_bert.load(tmp_path / "onnx"), np.random.default_rng(0)
    assert loaded.tokenizer.cuts_like(model.tokenizer)
    pairs = [
        [draw.integers(8, 60, n).tolist() for n in pair] for pair in ((3, 4), (13, 14), (1, 1))
    ]
    examples = Examples.from_segments(model.tokenizer, pairs)
    found = loaded._predictor(examples)
    for name, expected in model._predictor(examples).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-4)


def test_a_recurrent_head_is_converted():
    network, examples = FeatureTagging(mini_bert(num_hidden_layers=1), 24, 3), random_examples(3)
    graph, arrays = onnx_graph.convert(network, reads_segments=True, int8=False)
    graph.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in arrays.items())
    real = np.arange(examples.lengths.max()) < examples.lengths[:, None]
    grids = np.zeros((3, *real.shape), np.int64)
    grids[:, real] = examples.token_ids, np.ones_like(examples.token_ids), examples.segment_ids
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    (logits,) = session.run(None, dict(zip(onnx_folder.INPUT_NAMES, grids, strict=True)))
    np.testing.assert_allclose(logits[real], Predictor(network)(examples)["logits"], atol=1e-5)


def test_batches_side_by_side_give_the_same_answers(model, export, monkeypatch):
    monkeypatch.setattr(onnx_predictor, "_TOKENS_PER_BATCH", 24)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    loaded, texts = official_bert.load(export), [" ".join(WORDS[: n % 7]) for n in range(40)]
    np.testing.assert_allclose(probabilities(loaded, texts), probabilities(model, texts), atol=1e-5)
    assert "one_core_session" in vars(loaded._source.weights)


def test_int8_reports_its_scores_and_ignores_its_batch(root, model, export, tmp_path):
    rows = [{"text": text, "label": model.labels[0]} for text in [*WORDS[:9], *TEXTS[:2]]]
    flags = {"eval_file": write_json_lines(tmp_path / "dev.jsonl", rows), "format": "onnx"}
    folder = tmp_path / "int8"
    out = run(
        "export_model", "--int8", init_checkpoint=root / "model", export_dir=folder, **flags
    ).out
    loaded = official_bert.load(folder)
    before, after = (official_bert.evaluate(one, rows)["eval_loss"] for one in (model, loaded))
    assert f"eval_loss: the model {before:.4f}, the export {after:.4f}" in out
    scores = json.loads((folder / "onnx_export.json").read_text())["scores"]
    assert [scores[side]["eval_loss"] for side in ("model", "export")] == [before, after]
    assert 1e-6 < np.abs(probabilities(loaded) - probabilities(model)).max() < 0.02
    alone = np.concatenate([probabilities(loaded, [text]) for text in TEXTS])
    np.testing.assert_allclose(alone, probabilities(loaded), atol=1e-5)
    sizes = [(one / "model.onnx.data").stat().st_size for one in (folder, export)]
    assert sizes[0] < 0.5 * sizes[1]


def test_a_lack_of_memory_is_explained(export, monkeypatch):
    fault = Exception("FAIL : Failed to allocate memory for requested buffer of size 2516582400")
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", mock.Mock(side_effect=fault))
    with pytest.raises(BertError, match="Out of memory"):
        official_bert.predict(export, ["a text"])


def test_a_mistranslation_is_refused_and_nothing_is_written(model, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graph._Operators, "gelu", lambda self, values, form: values)
    with pytest.raises(BertError, match="differ from the model's"):
        model.export(tmp_path / "onnx", "onnx")
    assert not (tmp_path / "onnx").exists()


def test_what_needs_the_model_itself_is_refused(export, tmp_path):
    loaded = official_bert.load(export / "model.onnx", max_seq_length=8)
    assert (loaded.max_seq_length, loaded.encoder) == (8, None)
    for method in (loaded.embed, loaded.attention, loaded.explain, loaded.export):
        with pytest.raises(BertError, match="is an ONNX export"):
            method("a")
    flags = {"format": "tf1", "export_dir": tmp_path}
    assert "is an ONNX export" in refusal("export_model", init_checkpoint=export, **flags)


@pytest.mark.parametrize("format", ["huggingface", "tf1", "litert"])
def test_no_other_format_is_written_over_an_export(model, copy, format):
    with pytest.raises(BertError, match="already holds a model"):
        model.export(copy, format)


@pytest.mark.parametrize("name", ["model.tflite", "modules.json"])
def test_it_is_not_written_over_another_model(model, tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(BertError, match="already holds a model"):
        model.export(tmp_path, "onnx")


def test_no_model_is_trained_into_its_folder(copy):
    rows = [{"text": "a", "label": "x"}, {"text": "b", "label": "y"}]
    with pytest.raises(BertError, match="holds an ONNX export"):
        official_bert.train("classification", rows, init_checkpoint=MINI_BERT, output_dir=copy)


def test_it_is_not_scored_on_the_held_out_rows_of_the_folder_around_it(copy):
    label = official_bert.load(copy).labels[0]
    row = {"text": "a", "text_b": "b", "label": label}
    (copy.parent / "held_out.jsonl").write_text(json.dumps(row))
    with pytest.raises(BertError, match="data"):
        official_bert.evaluate(copy)


def test_the_tokenizer_of_a_vocab_txt_may_put_cls_last(tmp_path):
    tokenizer = FullTokenizer(str(MINI_BERT / "vocab.txt"), True)
    tokenizer.template = Template(cls_last=True)
    onnx_export._write_tokenizer(str(tmp_path), tokenizer, 16)
    found = padded_inputs(tmp_path, [("the", "the")])
    own = Examples.from_segments(tokenizer, [[tokenizer.encode("the")] * 2])
    np.testing.assert_equal(found["input_ids"][0], own.token_ids)
    np.testing.assert_equal(found["token_type_ids"][0], own.segment_ids)


def _outside(tensor):
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="../other")


def _in_a_loop(graph):
    body = graph.node.add(op_type="Loop").attribute.add(name="body").g
    _outside(body.node.add(op_type="Constant").attribute.add(name="value").t)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph: _outside(graph.initializer[-1]), "takes weights from '../other'"),
        (_in_a_loop, "takes weights from '../other'"),
        (lambda g: g.node.add(op_type="EPContext", domain="com.microsoft"), "operator 'EPContext'"),
        (lambda graph: graph.input.pop(), "ONNX Runtime cannot open"),
    ],
)
def test_a_graph_may_name_no_other_file_and_no_code(copy, change, message):
    graph = onnx.load(copy / "model.onnx", load_external_data=False)
    change(graph.graph)
    (copy / "model.onnx").write_bytes(graph.SerializeToString())
    manifest = copy / "onnx_export.json"
    manifest.write_text(manifest.read_text().replace("graph_crc32c", "unused"))
    with pytest.raises(BertError, match=message):
        official_bert.load(copy)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.onnx", lambda data: data[:-50], "model.onnx is damaged"),
        ("model.onnx", lambda data: data.replace(b"Tanh", b"Relu"), "model.onnx is damaged"),
        ("model.onnx.data", lambda data: b"\1" + data[1:], "model.onnx.data is damaged"),
        ("model.onnx.data", None, "model.onnx.data does not exist"),
        ("official_bert.json", None, "no whole official_bert.json"),
        ("official_bert.json", lambda data: data.replace(b'"LABEL_0",', b""), "count is 2, not 3"),
        ("official_bert.json", lambda data: data.replace(b"classification", b"tagging"), "not fit"),
        ("onnx_export.json", None, "with its onnx_export.json"),
        ("vocab.txt", lambda data: b"new\n" + data, "is not the vocabulary"),
        ("onnx_export.json", lambda data: data.replace(b'ion": 1', b'ion": 2'), "version 2"),
        ("onnx_export.json", lambda data: data.replace(b"is_plain", b"x"), "is_plain cannot be"),
    ],
)
def test_a_damaged_export_is_refused(copy, name, change, message):
    content = (copy / name).read_bytes()
    (copy / name).unlink()
    if change:
        (copy / name).write_bytes(change(content))
    with pytest.raises(BertError, match=message):
        official_bert.load(copy)
