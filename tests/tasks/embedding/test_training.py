"""An embedder's data, batches, losses and scores. `test_contract.py` has a whole run."""

import collections
import json
import logging

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import official_bert
from official_bert import ranking
from official_bert.batching.examples import Examples
from official_bert.errors import BertError
from official_bert.tasks.embedding import data, head, metrics
from official_bert.tasks.embedding.batches import ABSENT, Batches
from official_bert.tasks.embedding.data import Item, Kind, TextSet
from official_bert.tasks.embedding.settings import EmbeddingSettings
from tests.samples import WORDS, write_config
from tests.support import FIXTURES, MINI_BERT, refusal, untraced
from tests.tasks.embedding.sample import Embedding
from tests.tasks.sample import largest_difference, weights_in

RECORDED = json.loads((FIXTURES / "sentence_model" / "outputs.json").read_text())


def read(tmp_path, content, name="data.csv", **settings):
    (tmp_path / name).write_text(content)
    return data.read(str(tmp_path / name), EmbeddingSettings.of(settings), is_training=True)


@pytest.mark.parametrize(
    ("content", "kind", "first"),
    [
        ("anchor,positive\na,b\nc,d\n", Kind.PAIRS, (("a", "b"), 1)),
        ("id,Query,text,neg_1,neg_2\n7,a,b,,x\n8,c,d,y,z\n", Kind.PAIRS, (("a", "b", "x"), 1)),
        ("query,pos,neg\na,\"['b','c']\",\"['x','y']\"\n", Kind.PAIRS, (("a", "b", "x", "y"), 1)),
        ("sentence1;sentence2;score\na;b;4,5\nc;d;1\n", Kind.SCORED, (("a", "b"), 4.5)),
        ("text_a,text_b,label\na,b,True\nc,d,False\n", Kind.SCORED, (("a", "b"), 1)),
        ("query,passage,relevance\na,b,0\nc,d,1\n", Kind.SCORED, (("a", "b"), 0)),
        ("question,sentence,label\na,b,0\nc,d,1\n", Kind.SCORED, (("a", "b"), 0)),
        ("text,label\na,Yes\nb,yes \nc,no\n", Kind.LABELLED, (("a",), "Yes")),
        ("text,year\na,1999\nb,2000\n", Kind.BARE, (("a",), None)),
    ],
)
def test_the_columns_choose_the_loss(tmp_path, content, kind, first):
    texts = read(tmp_path, content)
    assert (texts.kind, texts.records[0][:2]) == (kind, first)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("anchor,positive\na,b\nc, \n", r"data.csv, line 3: 'positive' is empty"),
        ("sentence1,sentence2,label\na,b,neutral\nc,d,x\n", "line 2: 'label' is 'neutral'"),
        ("sentence1,sentence2,label\na,b,0\nc,d,1\ne,f,2\n", "may be classes"),
        ("sentence1,sentence2,label\na,b,0\nc,d,1.0\ne,f,2\ng,h,-1\n", "may be classes"),
        ("query,pos\na,\"[{'text': 'b'}]\"\nc,d\n", "line 2: 'pos' holds an object"),
        ("sentence1,sentence2,score\na,b,1\nc,d,1\n", "every row has the same 'score'"),
        ("anchor,negative\na,b\nc,d\n", "negatives go with an anchor and a positive"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, content, message):
    with pytest.raises(BertError, match=message):
        read(tmp_path, content)


def test_a_column_that_may_score_the_pairs_is_pointed_out(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        read(tmp_path, "sentence1,sentence2,same\na,b,1\nc,d,0\n")
    assert "If 'same' or another column scores the pairs" in caplog.text


def test_a_column_that_may_hold_the_second_text_is_pointed_out(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        read(tmp_path, "query,response,label\na,b,1\nc,d,0\n")
    assert "If 'response' or another column has the second text" in caplog.text
    assert read(tmp_path, "text,answer\na,b\nc,d\n", label_column="answer").kind is Kind.LABELLED


def test_a_beir_folder_gives_its_relevant_pairs(tmp_path, caplog):
    (tmp_path / "qrels").mkdir()
    corpus = [{"_id": "1", "title": "T", "text": "x"}, {"_id": 2, "title": "", "text": "y"}]
    queries = [{"_id": "q", "text": "a"}, {"_id": "r", "text": "b"}]
    for name, rows in (("corpus", corpus), ("queries", queries)):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    qrels = "query-id\tcorpus-id\tscore\r\nq\t1\t2\r\nq\t2\t0\r\nr\t2\t1\r\nr\t9\t1\r\n"
    (tmp_path / "qrels" / "train.tsv").write_text(qrels)
    for source in (tmp_path, tmp_path / "qrels" / "train.tsv"):
        texts = data.read(str(source), EmbeddingSettings(), is_training=True)
        assert [item[:2] for item in texts.records] == [(("a", "T x"), 2), (("b", "y"), 1)]
    assert "train.tsv, line 5: there is no document '9'" in caplog.text
    with pytest.raises(BertError, match="qrels/test.tsv"):
        data.read(str(tmp_path), EmbeddingSettings(), is_training=False)


def by_number(texts, prompt_name):
    """Each text is a number, and its one token."""
    ids = np.array([int(text) for text in texts], np.int32)
    return Examples(ids, np.zeros(len(ids), np.int8), np.arange(len(ids) + 1))


def batches_of(rows, kind=Kind.PAIRS, size=4, mined=0, targets=None, corpus=()):
    targets = targets or [1] * len(rows)
    items = [Item(tuple(map(str, row)), t, 0) for row, t in zip(rows, targets, strict=True)]
    return Batches(TextSet(items, "rows", kind, None, corpus), by_number, size, 0, mined)


def texts_in(batches, step, size=4):
    examples = batches.read(step * size, size)
    assert len(examples) == size * batches.width
    slots = examples.targets["slot"]
    return dict(zip(slots[slots > 0] - 1, examples.token_ids[slots > 0], strict=True))


@given(st.lists(st.lists(st.integers(1, 25), min_size=2, max_size=12, unique=True), min_size=1))
def test_a_batch_holds_no_text_twice_and_keeps_rows_whole(rows):
    batches = batches_of(rows)
    for step in (0, 1, 7):
        texts = texts_in(batches, step)
        assert len(set(texts.values())) == len(texts) and texts == texts_in(batches_of(rows), step)
        for slot, text in texts.items():
            first = slot - slot % batches.width
            assert any(r[:2] == [texts[first], texts[first + 1]] and text in r for r in rows)


def test_an_epoch_has_each_row_once_and_the_next_has_another_order():
    batches = batches_of([(n, 100 + n) for n in range(40)])
    epochs = [np.ravel([batches.grid(10 * e + step)[0] for step in range(10)]) for e in (0, 1)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(40))
    assert list(epochs[0]) != list(epochs[1])


def test_a_labelled_text_meets_another_of_its_label():
    batches = batches_of([(n,) for n in range(48)], Kind.LABELLED, targets=[*"abcdefghijkl"] * 4)
    for step in range(12):
        labels = collections.Counter(text % 12 for text in texts_in(batches, step).values())
        assert sorted(labels.values()) in ([2, 2], [4])


def test_rows_that_cannot_fill_a_batch_are_reported(caplog):
    batches_of([(n, 100 + n % 2) for n in range(40)]).check("rows")
    assert "batches are 50% full" in caplog.text
    with pytest.raises(BertError, match="there are no negatives"):
        batches_of([(n, 100) for n in range(40)]).check("rows")


def test_mining_takes_the_nearest_that_is_no_positive_nor_nearer_than_it():
    def runtime(examples):  # a text's number is its angle
        angles = examples.token_ids / 100
        return {"vectors": np.stack([np.cos(angles), np.sin(angles)], 1)}

    rows = [(10, 13), (10, 14), (90, 11)]
    batches = batches_of(rows, size=1, mined=2, corpus=["12", "15", "17", "50"])
    assert batches.use_mined(batches.mine(runtime))
    found = sorted(tuple(texts_in(batches, step, 1).values()) for step in range(3))
    assert found == [(10, 13, 15, 17), (10, 14, 15, 17), (90, 11)]
    assert not batches.use_mined(np.full((2, 2), ABSENT))


def loss_of(loss, vectors, values=None, fillers=0):
    """With rows of fillers that would change the loss if they counted."""
    vectors = np.concatenate([vectors, vectors[:fillers]]).astype(np.float32)
    present = np.broadcast_to(np.arange(len(vectors))[:, None] < 5, vectors.shape[:2])
    values = tf.constant([*(values or [0] * 5), *[0] * fillers], tf.float32)
    return float(loss(tf.math.l2_normalize(vectors, -1), tf.constant(present), values, 20.0))


@pytest.mark.parametrize("fillers", [0, 2])
def test_the_losses_are_sentence_transformers(fillers):
    vectors, ranked = np.array(RECORDED["vectors"]), head.in_batch_negatives
    found = {
        "pairs": loss_of(ranked, vectors[:, :2], fillers=fillers),
        "triplets": loss_of(ranked, vectors, fillers=fillers),
        "first two values": loss_of(ranked, vectors[..., :2], fillers=fillers),
        "scored": loss_of(head.cosent, vectors[:, :2], RECORDED["scores"], fillers),
    }
    assert found == pytest.approx(RECORDED["losses"], rel=1e-5)


def test_the_labelled_loss_is_the_papers():
    vectors, labels = np.array(RECORDED["vectors"])[:, :1], [0, 1, 0, 0, 2]
    unit = ranking.unit_length(vectors[:, 0])
    odds = np.exp(20 * unit @ unit.T) * (1 - np.eye(5))
    each = [-np.log(odds[i, j] / odds[i].sum()) for i in (0, 2, 3) for j in (0, 2, 3) if i != j]
    found = loss_of(head.supervised_contrastive, vectors, labels, fillers=2)
    assert found == pytest.approx(np.mean(each), rel=1e-5)


def test_a_dev_set_is_searched_among_all_its_documents():
    items = [Item(("q", "near", "far"), 1, 1), Item(("r", "far", "near"), 1, 2)]
    dev = TextSet(items, "dev", Kind.PAIRS, corpus=["nearest"])
    comparison = metrics.Comparison(dev)
    answers = comparison.answers(np.array([[1.0], [1], [2], [1], [3]]))
    scores = metrics.scores_of(dev, answers)
    assert (scores["mrr"], scores["triplet_accuracy"]) == ((1 / 2 + 1 / 3) / 2, 0.5)
    assert [(m.text, m.predicted) for m in comparison.mistakes(answers)][0] == ("r", "nearest")
    collapsed = metrics.scores_of(dev, comparison.answers(np.ones((5, 1))))
    assert collapsed["mrr"] == 1 / 3


@pytest.mark.slow
@pytest.mark.parametrize("flags", [{}, {"xla": True}], ids=["all-reduce", "xla"])
def test_two_replicas_that_do_not_accumulate_make_the_same_update(trained, flags):
    sample, name = trained(Embedding), f"replicas{len(flags)}"
    folder = sample.short_run(name, distribution_strategy="mirrored", **flags)
    assert largest_difference(weights_in(folder), weights_in(sample.split_run)) < 1e-5


def test_cached_gradients_are_those_of_the_loss_with_its_dropout(trained, monkeypatch):
    """The second pass must draw the first one's masks."""
    sample, seen = trained(Embedding), []
    placed = head.Embedder.placed
    monkeypatch.setattr(head.Embedder, "placed", lambda *a: seen.append(a[1]) or placed(*a))
    flags = sample.training | {"gradient_accumulation_steps": 2, "num_hard_negatives": 0}
    with untraced():
        sample.run(**flags | {"num_train_epochs": 0.05}, output_dir=sample.folder / "cached")
    vectors = [outputs["vectors"].numpy() for outputs in seen]
    assert len(vectors) == 4
    np.testing.assert_allclose(vectors[:2], vectors[2:], atol=1e-6)


ROWS = [(WORDS[n % 6], f"{WORDS[n % 6]} {WORDS[6 + n // 6]}") for n in range(24)]
OTHER_KINDS = {
    "spearman": [{"text1": a, "text2": b, "score": n % 5} for n, (b, a) in enumerate(ROWS)],
    "accuracy": [{"text": text, "label": label} for label, text in ROWS],
}


@pytest.mark.slow
@pytest.mark.parametrize("score", OTHER_KINDS)
def test_held_out_rows_score_alike_later(tmp_path, score, eager_steps):
    config = write_config(tmp_path / "config.json", num_hidden_layers=1)
    flags = {"init_checkpoint": MINI_BERT, "bert_config_file": config, "max_seq_length": 8}
    flags |= {"do_eval": True, "held_out_fraction": 0.3, "num_train_epochs": 1}
    model = official_bert.train("embedding", OTHER_KINDS[score], output_dir=tmp_path, **flags)
    written = json.loads((tmp_path / "evaluation.json").read_text())
    assert f"eval_{score}" in written["baselines"]["TF-IDF"]["scores"]
    assert official_bert.evaluate(model) == pytest.approx(written["scores"] | {"global_step": 1})


@pytest.mark.slow
def test_texts_alone_train_through_dropout(tmp_path, eager_steps):
    (tmp_path / "texts.txt").write_text("\n".join(text for _, text in ROWS))
    flags = {"init_checkpoint": MINI_BERT, "max_seq_length": 8, "output_dir": tmp_path / "out"}
    arguments = "run_embedder", "--do_train", f"--train_file={tmp_path / 'texts.txt'}"
    assert "texts alone, on which vectors cannot be" in refusal(*arguments, "--do_eval", **flags)
    flags["bert_config_file"] = write_config(tmp_path / "none.json", num_hidden_layers=1)
    assert "the model has none" in refusal(*arguments, **flags)
    flags["bert_config_file"] = write_config(tmp_path / "some.json", hidden_dropout_prob=0.1)
    official_bert.train("embedding", tmp_path / "texts.txt", num_train_epochs=1, **flags)
    name = "bert/encoder/layer_0/output/dense/kernel"
    assert np.any(weights_in(flags["output_dir"])[name] != weights_in(MINI_BERT)[name])
