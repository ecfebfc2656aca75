"""Building, changing and searching an index, from Python."""

import json
import random
import shutil
import sqlite3

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

import official_bert
from official_bert import BertError, ranking
from official_bert.io import files
from official_bert.search import embedder, store, updating
from tests.samples import WORDS
from tests.support import FIXTURES, MINI_BERT
from tests.task_support import PEERS

draw = random.Random(0)
TEXTS = list(dict.fromkeys(" ".join(draw.choices(WORDS, k=draw.randint(2, 8))) for _ in range(300)))
ROWS = [{"id": f"d{n}", "text": text, "year": 2000 + n} for n, text in enumerate(TEXTS)]


@pytest.fixture(scope="module")
def built(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    official_bert.build_index(ROWS, folder, model)
    return folder


@pytest.fixture
def index(built, model, tmp_path):
    return official_bert.open_index(shutil.copytree(built, tmp_path / "index"), model)


def ids(hits):
    return [hit.id for hit in hits]


def test_hits_are_the_nearest_by_cosine_with_their_columns(index, model):
    cosines = ranking.unit_length(model.embed(TEXTS)) @ ranking.unit_length(model.embed(TEXTS[7]))
    hits = index.search(TEXTS[7], 5)
    assert ids(hits) == [f"d{n}" for n in np.argsort(-cosines)[:5]]
    assert [hit.score for hit in hits] == pytest.approx(np.sort(cosines)[::-1][:5], abs=1e-5)
    assert hits[0][2:] == (TEXTS[7], 0, len(TEXTS[7]), "", {"year": 2007})
    assert [ids(own) for own in index.search(TEXTS[:2], 1)] == [["d0"], ["d1"]]
    assert len(index.search("the", 1000)) == len(index) == len(ROWS)


def test_documents_are_added_replaced_and_removed(index, model, tmp_path, monkeypatch):
    other, embedded = official_bert.open_index(tmp_path / "index", model), []
    embed = embedder.Embedder.embed
    monkeypatch.setattr(embedder.Embedder, "embed", lambda *a: embedded.extend(a[1]) or embed(*a))
    index.add([{"id": "d0", "text": "zebra"}, {"id": 5, "text": "okapi"}, ROWS[1] | {"year": 1}])
    assert embedded == ["zebra", "okapi"]
    index.remove(["d2", "d3"])
    assert len(other) == len(ROWS) - 1 and other.document("d1")["columns"] == {"year": 1}
    assert ids(other.search("zebra okapi", bm25_weight=1)) == ["d0", "5"]
    for gone in (0, 2):
        assert TEXTS[gone] not in [hit.text for hit in other.search(TEXTS[gone], bm25_weight=0.5)]
    with pytest.raises(BertError, match="no document 'd2', so nothing was changed"):
        index.remove(["d4", "d2"])
    index.add(ROWS[4:6], remove_missing=True)
    assert sorted(ids(other.search("the"))) == ["d4", "d5"]
    index.remove(["d4", "d5"])
    assert other.search("the") == [] and len(list((tmp_path / "index").glob("generation-*"))) == 1


@pytest.mark.parametrize(
    "query", ['zebra" OR "', "NEAR(zebra", "text:zebra*", "-Zébras\0\ud800", "馬"]
)
def test_a_querys_words_are_only_words(index, query):
    index.add([{"id": "z", "text": "one zebra, 斑馬"}])
    assert ids(index.search(query, bm25_weight=1)) == ["z"]


def killed_after(monkeypatch, chunks):
    """Returns the list of texts that get embedded."""
    embedded, embed = [], embedder.Embedder.embed

    def or_die(self, texts, role):
        if len(embedded) >= 100 * chunks:
            raise KeyboardInterrupt
        embedded.extend(texts if len(texts) > 1 else [])
        return embed(self, texts, role)

    monkeypatch.setattr(updating, "_DOCUMENTS_PER_CHUNK", 100)
    monkeypatch.setattr(embedder.Embedder, "embed", or_die)
    return embedded


def test_a_killed_build_continues(index, model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        killed_after(patch, 2)
        official_bert.build_index(ROWS, tmp_path / "new", model)
    with pytest.raises(BertError, match="holds no index"):
        official_bert.open_index(tmp_path / "new", model)
    embedded = killed_after(monkeypatch, 9)
    again = official_bert.build_index(ROWS, tmp_path / "new", model)
    assert embedded == TEXTS[200:]
    assert ids(again.search(TEXTS[3], bm25_weight=0.5)) == ids(
        index.search(TEXTS[3], bm25_weight=0.5)
    )


def test_a_killed_update_leaves_no_trace_in_the_index_or_the_next(index, tmp_path, monkeypatch):
    before = index.search(TEXTS[0])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        killed_after(patch, 1)
        index.add([row | {"text": f"new {row['text']}"} for row in ROWS])
    assert official_bert.open_index(tmp_path / "index", index.model).search(TEXTS[0]) == before
    index.remove("d200")
    assert index.document("d0")["text"] == TEXTS[0]


def test_a_graph_finds_what_exact_search_does_through_every_change(model, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_EXACT", 100)
    index = official_bert.build_index(ROWS[:250], tmp_path, model)
    for change in (
        lambda: index.add(ROWS[250:]),
        lambda: index.remove(ids(index.search(TEXTS[0]))),
    ):
        change()
        for text in (TEXTS[0], TEXTS[-1]):
            assert index.search(text, 2) == index.search(text, 2, exact=True)
    (graph,) = tmp_path.glob("*/graph.usearch")
    size = graph.stat().st_size
    index.remove(ids(index.search(TEXTS[0], 100)))
    (graph,) = tmp_path.glob("*/graph.usearch")
    assert graph.stat().st_size < 0.7 * size
    index = official_bert.open_index(tmp_path, model)
    index.search(TEXTS[-1], 2)
    assert "_all_vectors" not in vars(index._searcher.current()[0])
    with graph.open("r+b") as stream:
        stream.truncate(1000)
    with pytest.raises(BertError, match="graph.usearch is damaged"):
        official_bert.open_index(tmp_path, model)


def test_a_graph_gives_fusion_enough_passages_after_removals(model, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_EXACT", 100)
    index = official_bert.build_index(ROWS, tmp_path, model)
    for count in (1, 7):
        index.remove(ids(index.search(TEXTS[0], count)))
        snapshot, vector = index._searcher.current()[0], model.embed(TEXTS[0])
        assert len(snapshot.passages(snapshot.nearest(vector, 10, False), vector)) == 10


def test_an_index_opens_its_model_at_the_length_that_built_it(tmp_path, eager_steps):
    longer = official_bert.load(PEERS / "embedder", max_seq_length=16)
    official_bert.build_index(ROWS[:2], tmp_path, longer)
    assert official_bert.open_index(tmp_path).model.max_seq_length == 16


def test_building_afresh_keeps_the_model_and_the_settings_not_given(tmp_path, eager_steps):
    official_bert.build_index(ROWS[:2], tmp_path, MINI_BERT, query_prompt="the ")
    before = store.Record.read(str(tmp_path)).embedder
    official_bert.build_index(ROWS[:3], tmp_path, overwrite_index_dir=True, truncate_dim=2)
    after = store.Record.read(str(tmp_path)).embedder
    assert after | {"probes": 0} == before | {"probes": 0, "truncate_dim": 2}


def test_odd_file_names_and_cells_give_ids_and_columns_that_work(index, tmp_path, capsys):
    for text in ("zebra", "okapi"):
        (path := tmp_path / "my  notes.txt").write_text(text)
        index.add(path)
    assert "Added now: 0. Replaced: 1." in capsys.readouterr().out
    index.remove(ids(index.search("okapi", bm25_weight=1)))
    with pytest.raises(BertError, match="has no document"):
        index.remove("\udce9")
    index.add([{"id": "t", "title": "zebra", "sizes": [np.nan]}], text_column="title")
    assert [*index.document("t").values()] == ["t", "", "zebra", {"sizes": [None]}]


@given(
    st.lists(st.sampled_from(["a", "bb", " ", " ", ". ", "\n"]), max_size=200), st.integers(2, 40)
)
def test_passages_cover_the_text_and_fit(parts, room):
    text = "".join(parts)
    starts = [at for at, character in enumerate(text) if not character.isspace()]
    ranges = list(embedder.cut(text, starts, [at + 1 for at in starts], room))
    assert all(0 < last - first <= room for first, last in ranges)
    assert {n for first, last in ranges for n in range(first, last)} == set(range(len(starts)))


def test_a_long_document_gives_its_best_passage_with_offsets(index):
    text = "".join(f"  {sentence}.\n" for sentence in TEXTS[:30]) + "the zebra."
    index.add([{"id": "long", "title": "a", "text": text}])
    (hit,) = index.search("zebra", bm25_weight=1)
    assert hit.text == text[hit.start : hit.end] and hit.end == len(text)
    assert text[: hit.start].endswith(".\n  ") and len(index.model.tokenizer.encode(hit.text)) <= 21
    assert ids(index.search(TEXTS[5], 400)).count("long") == 1


def test_a_reranker_and_a_reader_work_on_the_passages(built, model, tmp_path, eager_steps):
    stored = FIXTURES / "formats" / "every_task"
    described = shutil.copytree(stored / "regression", tmp_path / "pairs") / "official_bert.json"
    described.write_text(json.dumps(json.loads(described.read_text()) | {"text_pair": True}))
    reranker, reader = map(official_bert.load, (described.parent, stored / "question_answering"))
    plain = official_bert.open_index(built, model, reader=reader)
    first = plain.search("the", 6)
    scores = reranker("the", [hit.text for hit in first])
    found = official_bert.open_index(built, model, reranker, rerank_depth=6).search("the", 3)
    assert ids(found) == [first[n].id for n in np.argsort(scores)[::-1][:3]]
    answers = plain.answer("the", reader_depth=6)
    best = max(reader("the", [hit.text for hit in first]), key=lambda span: span["score"])
    assert (answers[0].answer, answers[0].score) == (best["answer"], pytest.approx(best["score"]))
    assert all(a.answer == plain.document(a.id)["text"][a.start : a.end] for a in answers)
    with pytest.raises(BertError, match="Use a cross-encoder"):
        official_bert.open_index(built, model, reranker=stored / "regression")


@pytest.mark.parametrize("weight", [0, 0.5, 1])
def test_the_measures_are_trec_evals(index, weight, capsys):
    index.add([row | {"id": f"twin{n}"} for n, row in enumerate(ROWS[:20])])  # so there are ties
    queries, draw = {f"q{n}": " ".join(TEXTS[n].split()[:2]) for n in range(20)}, random.Random(1)
    qrels = {q: {r["id"]: draw.randint(-1, 3) for r in draw.sample(ROWS, 30)} for q in queries}
    qrels |= {"q0": {"d0": 0}, "q1": {"d1": 1, "lost": 2}, "unasked": {"d1": 1}}
    rows = [{"qid": q, "docid": d, "rel": r} for q in qrels for d, r in qrels[q].items()]
    asked = [{"id": id, "text": text} for id, text in queries.items()]
    found = index.evaluate(asked, rows, bm25_weight=weight)
    hits = index.search(list(queries.values()), 100, bm25_weight=weight)
    run = {q: {hit.id: hit.score for hit in own} for q, own in zip(queries, hits, strict=True)}
    names = ["ndcg_cut_10", "recall_10", "recall_100", "recip_rank"]
    each = pytrec_eval.RelevanceEvaluator(qrels, set(names)).evaluate(run).values()
    assert [*found.values()] == pytest.approx([np.mean([q[n] for q in each]) for n in names])
    warnings = capsys.readouterr().err
    assert "there is no document 'lost'" in warnings and "no query 'unasked'" in warnings


def test_another_models_vectors_are_refused(built, eager_steps):
    tuned = official_bert.load(MINI_BERT, max_seq_length=24)
    assert len(official_bert.open_index(built, tuned)) == len(ROWS)
    words = tuned.encoder.embeddings.words
    words.assign(words.numpy() + np.random.default_rng(0).normal(0, 0.01, words.shape))
    with pytest.raises(BertError, match="gives others. Use that model"):
        official_bert.build_index(ROWS[:1], built, tuned)
    with pytest.raises(BertError, match="built with another truncate_dim"):
        official_bert.build_index(ROWS[:1], built, truncate_dim=4)
    with pytest.raises(BertError, match="the model reads 8 tokens"):
        official_bert.open_index(built, PEERS / "embedder")


def test_a_damaged_newer_or_busy_index_is_refused(index, model, tmp_path):
    folder = tmp_path / "index"
    with files.lock(str(folder), ""), pytest.raises(BertError, match="Another process"):
        index.remove("d1")
    with pytest.raises(BertError, match="has other files, and no index"):
        official_bert.build_index(ROWS, tmp_path, model)
    with sqlite3.connect(folder / "generation-1" / "passages.sqlite") as database:
        database.execute("DROP TABLE passages")
    with pytest.raises(BertError, match="cannot be used: no such table"):
        official_bert.open_index(folder, model)
    assert len(official_bert.build_index(ROWS[:3], folder, model, overwrite_index_dir=True)) == 3
    record = json.loads((folder / "index.json").read_text())
    for change, message in (({"format_version": 2}, "Upgrade"), ({"generation": ".."}, "damaged")):
        (folder / "index.json").write_text(json.dumps(record | change))
        with pytest.raises(BertError, match=message):
            official_bert.open_index(folder, model)
