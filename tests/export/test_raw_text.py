"""Exports of models whose tokenizer or template is not BERT's. RoBERTa and XLNet differ most."""

import json

import numpy as np
import pytest
import tensorflow as tf

import official_bert
from official_bert.batching.examples import Examples
from official_bert.batching.windows import encode_texts
from official_bert.checkpoints import sentence_model
from official_bert.checkpoints.source import Overrides, open_model
from official_bert.export import sequences
from official_bert.export.sequences import INPUT_NAMES, Segment
from official_bert.export.signatures import Served
from official_bert.tasks.model import stored_task
from official_bert.tokenization import FullTokenizer
from official_bert.tokenization.base import Template
from tests.export_support.portability import ALLOWED_OPS, ops_in
from tests.export_support.session_loader import Session
from tests.export_support.tokenizer_agreement import hard_texts
from tests.family_support import write_folder
from tests.support import FIXTURES, MINI_BERT, run

TEXTS = [
    "",
    " \n  ",
    "Zoë's boat  (the U.S. one) lay </s> in the harbour.\n\n It isn't late, 東京 said. " * 3,
    *hard_texts(20),
]
TEMPLATES = [Template(), Template(2, second_segment=0), Template(cls_last=True)]


def one_layer(folder, name, head):
    depth = {"n_layer" if name == "xlnet" else "num_hidden_layers": 1}
    return write_folder(folder / "model", name, head, **depth)


def strings(values):
    return [value.decode() for value in np.ravel(values)]


def text_signature(folder, **settings):
    """Traced but not saved, and the model that it must agree with."""
    source = open_model(folder).resolved(Overrides()).with_metadata(**settings)
    stored = stored_task(source)
    served = Served(stored.network, stored.model)
    served.ids_signature = lambda *_: None
    return stored.task.signatures(served)["text"], stored.task.model_type(stored)


def assert_packed(inputs, examples: Examples, tokenizer):
    ids, mask, segments = (np.asarray(inputs[name]) for name in INPUT_NAMES)
    assert mask.sum(1).tolist() == examples.lengths.tolist()
    assert ids[mask > 0].tolist() == examples.token_ids.tolist()
    assert segments[mask > 0].tolist() == examples.segment_ids.tolist()
    assert (ids[mask == 0] == tokenizer.pad_id).all() and not segments[mask == 0].any()


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("template", TEMPLATES)
def test_truncation_and_special_tokens_follow_the_template(template, left):
    tokenizer = FullTokenizer(MINI_BERT / "vocab.txt")
    tokenizer.template, tokenizer.truncates_left = template, left
    texts = [" ".join("abcdefghijkl"[:size]) for size in range(12)]
    pairs = [(a, b.upper()[::-1]) for a in texts for b in texts]

    def segment(texts):
        ids = tf.ragged.constant(list(map(tokenizer.encode, texts)), tf.int32)
        return Segment.from_splits(ids.values, ids.row_splits)

    first, second = map(segment, zip(*pairs, strict=True))
    for length in (9, 10):
        for segments, rows in (
            ([first], [(a, None) for a, _ in pairs]),
            ([first, second.absent_if_empty(tokenizer)], pairs),
        ):
            packed = sequences.pack(sequences.fit(segments, tokenizer, length), tokenizer)
            assert_packed(packed, encode_texts(tokenizer, rows, length)[0], tokenizer)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["roberta", "xlnet"])
def test_answers_are_pythons(name, tmp_path):
    folder = one_layer(tmp_path, name, "ForQuestionAnswering")
    windows = {"max_seq_length": 30, "doc_stride": 7, "max_query_length": 6}
    serve, model = text_signature(folder, **windows, max_answer_length=3)
    questions = TEXTS[::-1]
    found, expected = (
        serve(question=tf.constant(questions), context=tf.constant(TEXTS)),
        model(questions, TEXTS),
    )
    assert strings(found["answer"]) == [each["answer"] for each in expected]
    assert found["start"].numpy().tolist() == [each["start"] for each in expected]
    np.testing.assert_allclose(found["score"], [each["score"] for each in expected], atol=1e-4)
    assert sum(bool(each["answer"]) for each in expected) > 10


@pytest.mark.slow
def test_a_tagger_is_served_from_text_and_takes_ids_by_default(tmp_path):
    folder = one_layer(tmp_path, "xlnet", "ForTokenClassification")
    result = run("export_model", init_checkpoint=folder, format="serving", export_dir=tmp_path)
    assert 'ask for the signature "text"' in result.out
    session = Session(tmp_path / "1")
    assert set(session.signatures["serving_default"].inputs) == set(INPUT_NAMES)
    assert ops_in(tmp_path / "1") <= ALLOWED_OPS
    found, expected = session("text", text=TEXTS), official_bert.load(folder)(TEXTS)
    assert found["count"].tolist() == list(map(len, expected)) and found["count"].max() > 20
    for row, spans in enumerate(expected):
        for key in ("text", "label", "start", "end", "score"):
            values = [span[key] for span in spans]
            assert found[key][row, : len(spans)].tolist() == pytest.approx(values, abs=1e-5)


@pytest.mark.slow
def test_a_tokenizer_with_no_form_in_the_graph_is_served_from_ids(tmp_path):
    folder = one_layer(tmp_path, "roberta", "ForSequenceClassification")
    content = json.loads((folder / "tokenizer.json").read_text())
    content["model"]["ignore_merges"] = True
    (folder / "tokenizer.json").write_text(json.dumps(content))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast"}  # which follows that file in all
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    flags = {"init_checkpoint": folder, "export_dir": tmp_path}
    warning = run("export_model", format="serving", **flags).err
    assert "its BPE sets ignore_merges" in warning and "takes ids only" in warning
    assert {"serving_default", "ids", "text"} - set(Session(tmp_path / "1").signatures) == {"text"}

    for earlier in ("encoder", "preprocess"):
        (tmp_path / earlier).mkdir()
    assert "no preprocess model" in run("export_model", format="hub", **flags).err
    assert not (tmp_path / "preprocess").exists()


@pytest.mark.slow
def test_a_sentence_models_hub_encoder_gives_its_vectors(tmp_path):
    whole = FIXTURES / "sentence_model" / "whole"
    run("export_model", init_checkpoint=whole, format="hub", export_dir=tmp_path, max_seq_length=8)
    model, texts = official_bert.load(whole), ["the city", "", "people of the city said so"]
    expected = model.embed(texts)
    np.testing.assert_array_equal(official_bert.load(tmp_path / "encoder").embed(texts), expected)
    prompt = sentence_model.prompt_of(open_model(whole).metadata, None)
    inputs = Session(tmp_path / "preprocess")(text=[prompt + text for text in texts])
    found = Session(tmp_path / "encoder")(**inputs)["sentence_embedding"]
    np.testing.assert_allclose(found, expected, atol=1e-5)
