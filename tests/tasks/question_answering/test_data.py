"""Every layout of questions."""

import json
import logging

import pandas as pd
import pyarrow
import pytest

from official_bert import BertError
from official_bert.io.frames import to_table
from official_bert.tasks.question_answering import data
from official_bert.tasks.question_answering.settings import QuestionAnsweringSettings
from official_bert.tasks.question_answering.task import QuestionAnsweringTask
from tests.samples import MINI
from tests.support import FIXTURES
from tests.task_support import write_json_lines
from tests.tasks.question_answering.sample import WINDOWS

CONTEXT = "A bobcat, a cat [1] and a cat."
ASKED = {"id": "q", "question": "Who?", "context": CONTEXT}
FLAT = [ASKED | {"answers": {"text": ["cat"], "answer_start": [26]}}]
QAS = [{"id": "q", "question": "Who?", "answers": [{"text": "cat", "answer_start": 26}]}]
PARAGRAPH = {"context": CONTEXT, "qas": QAS}
PLAIN = pd.DataFrame([ASKED | {"answer_text": "cat", "answer_start": 26.0}])


def read(rows, allow_no_answer=False, training=True):
    return data.read(to_table(rows, "data"), allow_no_answer, training).records


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "official_bert")
    return caplog


def test_the_flat_case(said):
    questions = data.read_training_questions(str(FIXTURES / "cases/flat_squad.jsonl"), False)
    assert len(questions) == 8 and questions[2].span == (11, 17)
    assert "8 questions, 8 contexts, 8 with an answer, read as JSON Lines. Question:" in said.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps(FLAT)),
        ("a.json", json.dumps(FLAT[0]) + "\n"),
        ("a.json", json.dumps({"version": "1", "data": FLAT}, indent=1)),
        ("a.json", pd.DataFrame(FLAT).to_json()),
        ("a.txt", pd.DataFrame(FLAT).to_csv(sep="\t")),
        ("a.csv", pyarrow.Table.from_pylist(FLAT).to_pandas().to_csv()),  # NumPy's arrays
        ("a.csv", pd.json_normalize(FLAT).to_csv()),
        ("a.csv", PLAIN.rename(columns={"context": "Passage"}).to_csv(sep=";", decimal=",")),
        ("a.json", json.dumps([PARAGRAPH])),
        ("a.jsonl", json.dumps({"data": [{"paragraphs": [PARAGRAPH]}]})),
        ("a.jsonl", '{"header": {}}\n' + json.dumps(PARAGRAPH).replace('"id"', '"qid"')),
    ],
    ids=lambda _: "",
)
def test_flat_and_nested_layouts(tmp_path, name, content):
    (path := tmp_path / name).write_text(content)
    expected = data.Question("q", "Who?", CONTEXT, ("cat",), (26, 29))
    assert data.read_training_questions(str(path), False) == [expected]


def test_workbooks_parquet_and_a_delimiter(tmp_path):
    PLAIN.to_excel(tmp_path / "a.xlsx")
    pd.DataFrame(FLAT).to_parquet(tmp_path / "a.parquet")
    PLAIN.to_csv(tmp_path / "a.txt", sep="~")
    for path in tmp_path.iterdir():
        assert data.read(str(path), False, True, delimiter="~").records[0].span == (26, 29)


def test_without_an_offset_the_first_whole_words_are_learnt(said):
    assert read([ASKED | {"answer": "[1]"}])[0].span == (16, 19)
    assert "more than once" not in said.text
    assert read([ASKED | {"answers": "cat"}])[0].span == (12, 15)
    assert "1 answer(s) have no answer_start and occur more than once" in said.text


@pytest.mark.parametrize("start", [1026, 1026.0, "1026", "1,026", "1.026", "1.026E+03"])
def test_an_offset_however_it_is_written(start):
    row = ASKED | {"context": " " * 1000 + CONTEXT, "answer": "cat", "answer_start": start}
    assert read([row])[0].span == (1026, 1029)


def test_an_answer_is_found_with_other_spaces_and_capitals(said):
    assert read([ASKED | {"answer": "a\u00a0Bobcat"}])[0].span == (0, 8)
    assert "found 1 answer(s) with other spaces or capitals: row 0, 'A bobcat'" in said.text


def test_answers_that_cut_words_or_overlap_are_counted_and_shown(said):
    answers = [["bob"], ["a cat [1]", "[1] and"], ["dog"], ["bobcat", "bobcat"]]
    rows = [ASKED | {"id": n, "answers": own} for n, own in enumerate(answers)]
    assert [question.id for question in read(rows)] == ["0", "1", "3"]
    assert "1 answer(s) start or end inside a word: row 0, 'A ⟦bob⟧cat" in said.text
    assert (
        "1 question(s) have answers that overlap, of which the first is learnt: row 1" in said.text
    )
    assert "dropped 1 question(s) whose answer is not in the context: row 2, 'dog'" in said.text
    assert len(read(rows, training=False)) == 4


def test_a_row_may_say_that_its_answer_is_only_plausible():
    rows = [ASKED | {"id": own, "answer": "bobcat", "is_impossible": own} for own in (True, False)]
    assert [question.answers for question in read(rows, True)] == [(), ("bobcat",)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.txt",
            "It rained.\nThen the sun came out.\n",
            "This task takes SQuAD's JSON, or a table",
        ),
        (
            "a.csv",
            "id,question,context,answer\n1,a,b,b\nTotal,,,\n",
            "line 3: the question is empty",
        ),
        ("a.pdf", "%PDF-1.4", "is a PDF.* This task takes"),
        ("a.json", '{"data": [{"paragraphs": [', "line 1, column 27: not valid JSON"),
        (
            "a.csv",
            "question,context,answer,answer_start\na,b,b,x\n",
            "line 2: 'answer_start' cannot",
        ),
    ],
)
def test_faults_are_named(tmp_path, name, content, message):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(BertError, match=f"{name}.*{message}"):
        data.read_training_questions(str(path), False)


def test_a_passage_is_held_out_whole_and_read_back(tmp_path):
    settings = QuestionAnsweringSettings.of({**WINDOWS, "version_2_with_negative": True})
    task = QuestionAnsweringTask(settings, MINI)
    answers = {"text": ["dog", " cat"], "answer_start": [0, 25]}
    rows = [ASKED | {"answers": answers}, ASKED | {"id": "r", "context": "b"}, ASKED | {"id": "s"}]
    records = task.read(to_table(rows, "data"), "train")
    assert task.groups(records) == [CONTEXT, "b", CONTEXT]
    taken = task.take(records, [0, 2])
    path = write_json_lines(tmp_path / "held_out.jsonl", task.as_rows(taken))
    assert task.read(str(path), "train").records == taken.records
