"""Every script and export with a RoBERTa, whose tokenizer and pair layout differ most from BERT."""

import csv
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import official_bert
from official_bert.batching.windows import encode_texts
from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.source import Overrides, open_model
from official_bert.export.sequences import INPUT_NAMES
from official_bert.tasks.summarization.data import encode_documents
from official_bert.tokenization.tokenizer_files import read_vocab_file
from tests.export_support.portability import ALLOWED_OPS, ops_in
from tests.export_support.session_loader import Session
from tests.family_support import inputs_of, write_folder
from tests.samples import question, write_squad
from tests.support import FIXTURES, MINI_BERT, read_records, refusal, run
from tests.task_support import read_predictions, text_of, write_json_lines
from tests.tasks.coreference.sample import Coreference
from tests.tasks.correction.sample import Correction
from tests.tasks.relations.sample import Relations
from tests.tasks.summarization.sample import Abstractive

TEXTS = ["The tide is out.", "Bread needs time and salt."]


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("roberta") / "model", "roberta", "ForMaskedLM")


def training(model, output_dir):
    steps = {"train_batch_size": 2, "num_train_epochs": 1, "max_seq_length": 38}
    return {"do_train": True, "init_checkpoint": model, "output_dir": output_dir, **steps}


def padded(examples):
    mask = np.arange(examples.lengths.max()) < examples.lengths[:, None]
    ids, segments = np.ones(mask.shape, np.int32), np.zeros(mask.shape, np.int32)
    ids[mask], segments[mask] = examples.token_ids, examples.segment_ids
    return dict(zip(INPUT_NAMES, (ids, np.int32(mask), segments), strict=True))


def served(model, folder):
    """The session, and the tokenizer's files that a client gets."""
    result = run("export_model", init_checkpoint=model, format="serving", export_dir=folder)
    assert "takes ids only" not in result.err and ops_in(folder / "1") <= ALLOWED_OPS
    stored = read_vocab_file(str(folder / "1/assets.extra/tokenizer.json"))
    assert stored == open_model(model).vocabulary
    return Session(folder / "1")


@pytest.mark.slow
@pytest.mark.usefixtures("eager_steps")
def test_a_classifier_keeps_its_tokenizer_and_continues_without_the_initial_model(
    roberta, tmp_path
):
    rows = [("text", "text_b", "label"), (*TEXTS, "yes"), (*TEXTS[::-1], "no")]
    with open(table := tmp_path / "rows.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    flags = {**training(roberta, out := tmp_path / "out"), "train_file": table, "doc_stride": 8}
    run("run_classifier", **flags)
    assert json.loads((out / "official_bert.json").read_text())["format_version"] == 2
    del flags["init_checkpoint"]
    assert "Continuing from step" in run("run_classifier", **flags | {"num_train_epochs": 2}).out
    model = official_bert.load(out)
    assert model.tokenizer.cuts_like(open_model(roberta).tokenizer())
    assert model.attention("a", "b").tokens == ["<s>", "a", "</s>", "</s>", "b", "</s>"]
    assert model(TEXTS[0] * 9, TEXTS[1])["label"] in ("yes", "no")

    run("run_classifier", "--overwrite_output_dir", **flags, init_checkpoint=MINI_BERT)
    assert json.loads((out / "official_bert.json").read_text())["format_version"] == 1
    assert (out / "vocab.txt").exists() and not list(out.glob("tokenizer*"))


@pytest.mark.slow
@pytest.mark.usefixtures("eager_steps")
def test_squad_targets_and_answers_have_no_stray_space(roberta, tmp_path):
    context = "The boat  lay in the harbour."
    asked = [question(key, context, "the harbour", "Where?") for key in "ab"]
    files = dict.fromkeys(("train_file", "predict_file"), write_squad(tmp_path / "q.json", asked))
    run("run_squad", "--do_predict", max_query_length=8, **training(roberta, tmp_path), **files)
    record, tokenizer = (
        read_records(tmp_path / "train.tf_record")[0],
        open_model(roberta).tokenizer(),
    )
    (start,), (end,) = record["start_positions"], record["end_positions"]
    assert record["input_ids"][start : end + 1] == tokenizer.encode(" the harbour")
    assert not any(record["segment_ids"])
    for answer in json.loads((tmp_path / "nbest_predictions.json").read_text())["a"]:
        assert context[answer["start"] : answer["end"]] == answer["text"] == answer["text"].strip()


def test_a_window_must_have_room_for_a_pairs_four_special_tokens(roberta, tmp_path):
    flags = {"init_checkpoint": roberta, "output_dir": tmp_path, "predict_file": "unread.json"}
    flags |= {"max_seq_length": 12, "doc_stride": 4, "max_query_length": 8}
    assert "at least 5 more" in refusal("run_squad", "--do_predict", **flags)


@pytest.mark.slow
@pytest.mark.usefixtures("eager_steps")
def test_a_tagger_tags_raw_text_as_it_tags_words(roberta, tmp_path):
    (path := tmp_path / "train.conll").write_text("Mira NOUN\nsails VERB\n. PUNCT\n\n" * 2)
    run("run_tagger", train_file=path, **training(roberta, tmp_path / "out"))
    model, words = official_bert.load(tmp_path / "out"), ["Mira", "sails", "(", "far", ")", "."]
    found = model("Mira  sails (far).")
    assert [(w["text"], w["label"]) for w in found] == [
        *zip(words, model.tag_words(words), strict=True)
    ]


@pytest.mark.slow
def test_multiple_choice_is_served_from_ids_and_text(roberta, tmp_path):
    rows = [{"context": TEXTS[0], "choices": ["yes", "no", "later"], "label": 1}] * 2
    path = write_json_lines(tmp_path / "train.jsonl", rows)
    run("run_swag", train_file=path, **training(roberta, tmp_path / "out"))
    model, session = official_bert.load(tmp_path / "out"), served(tmp_path / "out", tmp_path / "s")
    pairs = [(TEXTS[0], choice) for choice in ("yes", "no", "later")]
    inputs = {n: v[None] for n, v in padded(encode_texts(model.tokenizer, pairs, 38)[0]).items()}
    inputs["input_mask"][0, 2] = 0  # a missing choice
    expected = [*model(TEXTS[0], ["yes", "no"])["probabilities"], 0]
    found = session("serving_default", **inputs)
    np.testing.assert_allclose(found["probabilities"], [expected], atol=1e-5)
    assert found["label"].tolist() == [np.argmax(expected)]
    found = session("text", context=TEXTS[:1], choices=[["yes", "no", ""]])
    np.testing.assert_allclose(found["probabilities"], [expected], atol=1e-5)


@pytest.mark.slow
def test_a_summarizer_is_served_from_ids_and_text(roberta, tmp_path):
    rows = [{"article": " ".join(TEXTS), "summary": TEXTS[1]}] * 2
    path, out = write_json_lines(tmp_path / "train.jsonl", rows), tmp_path / "out"
    run(
        "run_summarizer",
        "--do_predict",
        train_file=path,
        predict_file=path,
        **training(roberta, out),
    )
    documents = encode_documents(open_model(out).tokenizer(), [TEXTS], 38)
    session, articles = served(out, tmp_path / "s"), ["", "Rain. We sail. It is late. So go. No."]
    summaries = [each["summary"] for each in official_bert.load(out)(articles)]
    assert session("text", text=articles)["summary"].tolist() == summaries
    logits = session("ids", **padded(documents.examples))["logits"]
    scores = tf.sigmoid(logits[0, documents.cls_tokens])
    np.testing.assert_allclose(scores, read_predictions(out)[0]["scores"], atol=1e-5)


@pytest.mark.slow
def test_vectors_are_the_same_from_the_script_and_the_server(tmp_path):
    model = write_folder(tmp_path / "model", "roberta", "Model")
    (lines := tmp_path / "lines.txt").write_text("\n".join(TEXTS))
    run("extract_features", init_checkpoint=model, input_file=lines, output_file=tmp_path / "v.npy")
    examples, _ = encode_texts(open_model(model).tokenizer(), [(t, None) for t in TEXTS], 38)
    session = served(model, tmp_path / "s")
    for found in (session(**padded(examples)), session("text", text=TEXTS)):
        np.testing.assert_allclose(found["vector"], np.load(tmp_path / "v.npy"), atol=1e-5)
    warmup = tf.data.TFRecordDataset(str(tmp_path / "s/1/assets.extra/tf_serving_warmup_requests"))
    assert sum(b"input_word_ids" in request for request in warmup.as_numpy_iterator()) == 2


def test_either_mask_stands_for_a_piece_with_its_space(roberta):
    model = official_bert.load(roberta)
    ((ids, place),) = model._task._queries("The tide is <mask>.")
    encode = model.tokenizer.encode
    assert ids == [*encode("The tide is"), model.tokenizer.mask_id, *encode(".")]
    (guess,) = model("The tide is [MASK].", top_k=399)
    assert [guess] == model("The tide is <mask>.", top_k=399) and place == len(ids) - 1
    assert len(guess["probabilities"]) == 399 and "the" in guess["probabilities"]


@pytest.mark.slow
def test_a_hub_export_has_a_preprocessor_and_reads_back_with_its_tokenizer(roberta, tmp_path):
    flags = {"init_checkpoint": roberta, "format": "hub", "export_dir": tmp_path}
    run("export_model", "--archive", **flags)
    found = open_model(tmp_path / "encoder.tar.gz").tokenizer()
    assert found.cuts_like(open_model(roberta).tokenizer())
    preprocess = tf.saved_model.load(tmp_path / "preprocess")
    first, second = (preprocess.tokenize([text]) for text in TEXTS)
    assert first.to_list() == [[found.encode(w) for w in ("The", " tide", " is", " out", ".")]]
    expected = padded(encode_texts(found, [tuple(TEXTS)], 13)[0])
    packed = preprocess.bert_pack_inputs([first, second], tf.constant(13))
    np.testing.assert_equal({name: ids.numpy() for name, ids in packed.items()}, expected)
    assert preprocess.tokenize.get_special_tokens_dict()["mask_id"] == found.mask_id
    assert ops_in(tmp_path / "preprocess") <= ALLOWED_OPS


@pytest.mark.slow
def test_a_roberta_with_a_wordpiece_vocabulary_serves_pairs_of_text_in_one_segment(tmp_path):
    folder = write_folder(tmp_path / "model", "roberta")
    for name in ("tokenizer.json", "vocab.json", "merges.txt"):
        (folder / name).unlink()
    shutil.copytree(FIXTURES / "tokenizers" / "bert", folder, dirs_exist_ok=True)
    run(
        "export_model", "--text_pair", init_checkpoint=folder, format="serving", export_dir=tmp_path
    )
    found = Session(tmp_path / "1")("serving_default", text=TEXTS[:1], text_b=TEXTS[1:])
    expected = official_bert.load(folder)(*TEXTS)
    assert text_of(found["label"]) == [expected["label"]]
    assert found["probabilities"][0] == pytest.approx(
        [*expected["probabilities"].values()], abs=1e-5
    )


@pytest.mark.slow
def test_a_bert_with_added_tokens_finds_them_in_the_graph(tmp_path):
    folder = write_folder(tmp_path / "model", "bert")
    size = len(open_model(folder).vocabulary)
    (folder / "added_tokens.json").write_text(json.dumps({"[e.1]": size}))
    flags = {"init_checkpoint": folder, "export_dir": tmp_path / "served"}
    run("export_model", format="serving", **flags)
    session, model = Session(tmp_path / "served/1"), official_bert.load(folder)
    texts = [*TEXTS, "Not [e-1].", marked := "The\n[E.1] tide"]
    expected = [[*result["probabilities"].values()] for result in model(texts)]
    np.testing.assert_allclose(
        session("serving_default", text=texts)["probabilities"], expected, atol=1e-5
    )
    assert size in model.tokenizer.encode(marked)
    assert ops_in(tmp_path / "served/1") <= ALLOWED_OPS
    run("export_model", format="tf1", **{**flags, "export_dir": tmp_path / "tf1"})
    assert open_model(tmp_path / "tf1").vocabulary.tokens[size] == "[e.1]"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deberta-v2", "modernbert"])
def test_litert_runs_other_arithmetic_and_gets_the_tokenizer(name, tmp_path):
    model, out = write_folder(tmp_path / "model", name, "Model"), tmp_path / "out"
    run("export_model", init_checkpoint=model, format="litert", export_dir=out)
    runner = Interpreter(str(out / "model.tflite")).get_signature_runner("serving_default")
    expected = official_bert.load(model).encoder(inputs := inputs_of(name))["sequence_output"]
    np.testing.assert_allclose(runner(**inputs)["sequence_output"], expected, atol=2e-5)
    assert read_vocab_file(str(out / "tokenizer.json")) == open_model(model).vocabulary


def test_a_vocabulary_that_is_not_berts_cannot_be_extended(roberta, tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text("\n".join(TEXTS))
    flags = {"input_file": corpus, "output_file": tmp_path / "vocab.txt"}
    assert "cannot be extended" in refusal("create_vocab", init_checkpoint=roberta, **flags)


def test_a_left_to_right_model_is_refused_where_a_cls_is_read(tmp_path):
    model = open_model(MINI_BERT).resolved(Overrides(left_to_right=True))
    folder = ModelFolder(str(tmp_path / "model"))
    folder.describe(model.config, model.vocabulary, Metadata("embedding"))
    folder.save_weights({name: model.weights.read(name) for name in model.weights.shapes}, 1)
    assert json.loads((tmp_path / "model/official_bert.json").read_text())["format_version"] == 2
    flags = {"input_file": __file__, "output_file": tmp_path / "v.npy", "pooling": "cls"}
    assert "left to right" in refusal("extract_features", init_checkpoint=folder.path, **flags)
    articles = write_json_lines(tmp_path / "a.jsonl", [{"article": TEXTS[0], "summary": TEXTS[0]}])
    flags = {**training(folder.path, tmp_path / "out"), "train_file": articles}
    assert "left to right" in refusal("run_summarizer", **flags)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["roberta", "xlnet"])
@pytest.mark.parametrize("kind", [Relations, Coreference, Correction, Abstractive])
def test_tasks_of_spans_and_a_decoder_train_and_answer(kind, family, tmp_path, eager_steps):
    settings = kind.settings | {"init_checkpoint": write_folder(tmp_path / "start", family)}
    settings |= {"train_batch_size": 8, "num_train_epochs": 1, "max_seq_length": 32}
    model = official_bert.train(kind.task, kind.train[:8], **settings, output_dir=tmp_path / "out")
    scores = official_bert.evaluate(model, kind.dev[:2])
    assert scores.pop("global_step") > 0 and all(0 <= score <= 1 for score in scores.values())


@pytest.mark.parametrize("family", ["roberta", "albert", "xlm"])
def test_pieces_become_text_again(family, tmp_path):
    tokenizer, text = (
        open_model(write_folder(tmp_path / "a", family)).tokenizer(),
        "the parcel is late.",
    )
    assert tokenizer.decode(tokenizer.encode(text)) == text
