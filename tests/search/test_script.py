import csv
import gzip

import pytest

import official_bert
from official_bert.io.retrieval import Documents, Judgements
from tests.support import FIXTURES, MINI_BERT, hub_file, refusal, run

pytestmark = pytest.mark.usefixtures("eager_steps")
TABLE = "id,title,text,score\na,Cats,the cat sat,=1+1\nb,,a dog \x1b[2J ran,2\nc,, ,3\n"


@pytest.fixture
def flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "documents.csv").write_text(TABLE)
    return {"index_dir": "index", "init_checkpoint": MINI_BERT, "input_file": "documents.csv"}


def test_it_builds_searches_scores_and_removes(flags, tmp_path):
    result = run("run_search", **flags)
    assert "left out 1 document with no text: line 4 (id c)" in result.err
    assert "is up to date" in run("run_search", **flags).out
    shown = run("run_search", index_dir="index", query="dog", bm25_weight=1).out
    assert '1. 1.000  b [0:14]\n     a dog \\x1b[2J ran\n     {"score": "2"}' in shown
    (tmp_path / "queries.tsv").write_text("id\tquery\nq1\tcat\nq2\tdog cat\n")
    (tmp_path / "qrels.txt").write_text("q1 0 a 1\nq2 0 b 0\n")
    asked = {"index_dir": "index", "query_file": "queries.tsv", "bm25_weight": 1}
    result = run("run_search", **asked, qrels_file="qrels.txt", output_file="run.trec")
    assert "ndcg_at_10 = 0.5000" in result.out
    assert (tmp_path / "run.trec").read_text().startswith("q1 Q0 a 1 1.0 official_bert\n")
    run("run_search", **asked, remove_ids="b", output_file="hits.csv")
    rows = list(csv.DictReader((tmp_path / "hits.csv").open(encoding="utf-8-sig")))
    assert [(row["id"], row["score_2"]) for row in rows] == [("a", "'=1+1")] * 2


def test_faults_are_named_before_any_work(flags, tmp_path):
    (tmp_path / "documents.csv").write_text(TABLE + " a ,,again,4\n")
    message = refusal("run_search", **flags | {"init_checkpoint": "no/such/model"})
    assert "documents.csv, line 5: the id 'a' is also that of line 2" in message
    assert not (tmp_path / "index").exists()
    assert "holds no index" in refusal("run_search", index_dir="index", query="a")
    asked = {"index_dir": "index", "query": "a", "output_file": "index/index.json"}
    assert "is a file of the index" in refusal("run_search", **asked)
    assert "Nothing to do" in refusal("run_search", index_dir="index")


def test_a_folder_gives_its_text_files_at_any_depth(tmp_path, caplog):
    (tmp_path / "notes" / "index").mkdir(parents=True)
    contents = {"a.md": "one\r\ntwo".encode("utf-16"), "notes/b.txt": "thrée".encode()}
    contents |= {"notes/c.png": b"\x89PNG\0", ".hidden": b"x", "notes/index/index.json": b"{}"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    documents = Documents(str(tmp_path), left_out=str(tmp_path / "notes" / "index"))
    assert [one[:2] for one in documents] == [("a.md", "one\ntwo"), ("notes/b.txt", "thrée")]
    assert "left out: 'notes/c.png'" in caplog.text


def test_a_folder_leaves_out_archives_links_and_binary_files_in_any_encoding(tmp_path, caplog):
    contents = {"a.gz": gzip.compress(b"caf\xe9"), "b.tgz": gzip.compress(b"b\0"), "c": b"\1\0"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link").symlink_to(tmp_path)
    assert [one[:2] for one in Documents(str(tmp_path), "cp1252")] == [("a.gz", "café")]
    assert "left out: 'b.tgz', 'c', 'link'" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("q 0 a 1\nq 0 b\n", "line 2: expected a query, an iteration"),
        ("query-id\tcorpus-id\tscore\nq\ta\thigh\n", "line 2: the relevance is 'high'"),
        ("query-id,corpus-id,score\nq,a,1\nq,a,0\n", "line 3: line 2 gives this query"),
        ("query-id,corpus-id,grade\nq,a,1\n", "needs the columns"),
        ("query-id,corpus-id\nq,x\n", "no document 'x' in the index, nor any other"),
    ],
)
def test_bad_judgements_are_refused(tmp_path, content, message):
    (tmp_path / "qrels").write_text(content)
    with pytest.raises(official_bert.BertError, match=message):
        Judgements(str(tmp_path / "qrels")).report_unknown("document", {"a"}, "the index", "")


def test_an_index_of_version_1_opens(model):
    index = official_bert.open_index(FIXTURES / "formats" / "search_index", model)
    (hit,) = index.search("the cat sat", 1, bm25_weight=0.5)
    assert hit == ("a", 1.0, "the cat sat", 0, 11, "", {"year": 1999})


@pytest.mark.slow
def test_the_default_model_finds_by_meaning(tmp_path):
    hub_file("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    texts = "Rain is likely tomorrow.\n\nPuppies need three meals a day.\nTax is due in May.\n"
    (tmp_path / "notes.txt").write_text(texts)
    index = official_bert.build_index(tmp_path / "notes.txt", tmp_path / "index")
    assert index.search("how often to feed a young dog")[0].id == "notes.txt:3"
