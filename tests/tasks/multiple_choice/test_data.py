"""The layouts of files of questions."""

import csv

import pytest

from official_bert import BertError
from official_bert.tasks.multiple_choice.data import read_questions
from tests.support import DATA, needs_shared


def read(tmp_path, rows, **options):
    with open(tmp_path / "q.csv", "w", newline="") as stream:
        csv.writer(stream).writerows(row.split("|") for row in rows)
    found = read_questions(str(tmp_path / "q.csv"), **options).records
    return [(q.context, q.choices, q.label) for q in found]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (["|startphrase|sent1|sent2|ending0|ending1|label", "0|Hi. We|Hi.|We|go|stay|1"], {}),
        (["Question|A|B|C|Answer", "Hi.|We go|We stay||b"], {}),
        (["context|choice_2|choice_1|label", "Hi.|We stay|We go|1.0"], {}),
        (["question|a|b|y", "Hi.|We go|We stay|1"], {"label_column": "y"}),
        (["question|choices|answerKey", 'Hi.|{"text": ["We go", "We stay"]}|B'], {}),
        (["question|choices|label", 'Hi.|[{"text": "We go"}, {"text": "We stay"}]|1'], {}),
        (["input|options|output", "Hi.|['We go', 'We stay']| we stay"], {}),
        (
            ["q|x|y|z", "Hi.|We go|We stay|1"],
            {"text_column": "q", "choice_columns": "x, y", "label_column": "z"},
        ),
    ],
)
def test_layouts(tmp_path, rows, options):
    assert read(tmp_path, rows, **options) == [("Hi.", ["We go", "We stay"], 1)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["question|A|B|label", "q|x|y|1", "q|x|y|2"], "line 3: the label '2'.*counting from 0"),
        (["question|A|B|label", "q|x|y|"], "line 2: the label ''"),
        (["question|A|B|label", "q|x||0"], "line 2: 1 choices"),
        (["question|A|B|label", "q|1|0|0"], "could be a choice's number.* or a choice's text"),
        (["question|first|label", "q|x|0"], "--choice_columns"),
        (["question|A|B", "q|x|y"], "--label_column"),
        (["question|A|B|label"], "no questions"),
    ],
)
def test_faults_are_named(tmp_path, rows, message):
    with pytest.raises(BertError, match=f"q.csv.*{message}"):
        read(tmp_path, rows)


@needs_shared
@pytest.mark.parametrize(
    ("name", "count", "label"), [("val.csv", 91, 2), ("train.subset.jsonl", 160, 3)]
)
def test_swag_files(name, count, label):
    found = read_questions(str(DATA / "swag" / name)).records
    assert (len(found), found[0].label) == (count, label)
    assert {len(question.choices) for question in found} == {4}
