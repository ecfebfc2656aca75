"""The reader of GLUE's and XNLI's files."""

import pytest

from official_bert.errors import BertError
from official_bert.tasks.classification import glue
from official_bert.tasks.classification.glue_tasks import find_task
from tests.support import DATA, FIXTURES, needs_shared, run

SST = 'sentence\tlabel\n"It starts\t1\nun café\t0\nit ends"\t1\n'


def read(tmp_path, content, task="SST-2", part="train", encoding="utf-8"):
    spec = find_task(task)
    table = spec.train if part == "train" else spec.test[""]
    (tmp_path / table.file).write_bytes(content.encode(encoding))
    return glue.read_table(str(tmp_path), table, spec.labels)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (SST, "utf-8-sig"),
        (SST, "utf-16"),
        (SST, "cp1252"),
        (SST + "\n \n", "utf-8"),
        (SST.replace("\n", "\r\n"), "utf-8"),
        (SST.replace("\n", "\t\n"), "utf-8"),
        (SST.partition("\n")[2], "utf-8-sig"),
    ],
)
def test_quotes_are_text_however_the_file_is_saved(tmp_path, content, encoding):
    rows = read(tmp_path, content, encoding=encoding)
    assert [text for text, _ in rows.texts] == ['"It starts', "un café", 'it ends"']
    assert rows.labels.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SST + "short\n", r"train.tsv, line 5: 1 column\(s\)"),
        (SST + "a\tb\t1\n", r"train.tsv, line 5: 3 column\(s\)"),
        (SST + "new\t2\n", "train.tsv, line 5: the label '2' is not one of 0, 1"),
        ("label\tindex\n1\t0\n", "line 1: 'label' is column 1, but this task has its label in"),
        ("sentence,label\ngood,1\n", "line 1: 1 tab-separated"),
        ("sentence\tlabel\n", "has no examples"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(BertError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("title", ["Total", "Summe", ""])
def test_a_total_is_not_read_as_a_score(tmp_path, title):
    rows = "".join(f"{n}\t\t\t\t\t\t\tA cat.\tA dog.\t{n}.5\n" for n in range(2))
    assert read(tmp_path, rows, "STS-B").labels.tolist() == [0.5, 1.5]
    with pytest.raises(BertError, match="train.tsv, line 3 has no text. If it is a total"):
        read(tmp_path, rows + title + "\t" * 9 + "2.0\n", "STS-B")


@pytest.mark.parametrize("header", ["", "index\tsentence\n"])
def test_a_test_file_keeps_its_first_row(tmp_path, header):
    rows = read(tmp_path, f"{header}0\ttext\n1\tsecond\n", part="test")
    assert rows.texts == [("text", None), ("second", None)]


@pytest.mark.parametrize(
    "place", ["MNLI/diagnostic.tsv", "MNLI/AX.tsv", "diagnostic/diagnostic.tsv"]
)
def test_the_diagnostic_set_is_predicted_like_mnli(tmp_path, place, eager_steps):
    pairs = ["a b\tc", "y\tx w v", "k k k\tk"]
    for name, gap in (("MNLI/test_matched.tsv", "\t" * 8), (place, "\t")):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        rows = [f"{index}{gap}{pair}" for index, pair in enumerate(pairs)]
        path.write_text("\n".join([f"index{gap}sentence1\tsentence2", *rows]))
    flags = {"init_checkpoint": FIXTURES / "transformers" / "classifier", "max_seq_length": 16}
    flags |= {"task_name": "MNLI", "data_dir": tmp_path / "MNLI", "output_dir": tmp_path / "out"}
    run("run_classifier", "--do_predict", **flags)
    read = {path.stem: path.read_text() for path in flags["output_dir"].glob("*.tsv")}
    assert read["AX"] == read["MNLI-m"] and len(read["AX"].splitlines()) == 4
    assert read["test_results_diagnostic"] == read["test_results"]


@needs_shared
@pytest.mark.parametrize(
    ("name", "count"),
    [("CoLA", 1043), ("SST-2", 872), ("MRPC", 408), ("STS-B", 1500), ("QQP", 1000)]
    + [("QNLI", 5463), ("RTE", 277), ("WNLI", 71), ("MNLI", 9815), ("XNLI", 2490)],
)
def test_every_dev_set_has_all_its_rows(name, count):
    task, folder = find_task(name), DATA / ("xnli" if name == "XNLI" else f"glue/{name}")
    rows = glue.read_table(str(folder), task.dev[""], task.labels)
    assert len(rows.texts) == len(rows.labels) == count
