"""The layouts of files of questions."""

import csv

import pytest

from official_bert import BertError
from official_bert.io.frames import to_table
from official_bert.io.sources import write_json_lines
from official_bert.tasks.multiple_choice.data import encode_questions, read_questions
from tests.samples import MINI
from tests.support import DATA, FIXTURES, needs_shared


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


def from_rows(*rows, **options):
    return read_questions(to_table(list(rows), "rows"), **options).records


def test_the_passage_is_read_and_the_run_says_so(caplog):
    caplog.set_level("INFO", "official_bert")
    first = read_questions(str(FIXTURES / "cases" / "choice_passage_dropped.jsonl")).records[0]
    assert first.context == "Nora keeps a cat behind the shed. What does Nora keep?"
    assert "Passage: 'article'. Question: 'question'. Choices: 'options'." in caplog.text


@pytest.mark.parametrize(
    ("texts", "options"),
    [
        ({"premise": "It rains. We stay.", "question": "Why?"}, {}),
        ({"text": "It rains. We stay.", "question": "Why?"}, {}),
        ({"query": "Why?", "dialogue": ["It rains.", "We stay."]}, {}),
        ({"q": "Why?", "a": "It rains.", "b": "We stay."}, {"text_column": "a, b,q"}),
    ],
)
def test_passages_of_other_names(texts, options):
    (found,) = from_rows(texts | {"options": {"A": "x", "B": "y"}, "label": "B"}, **options)
    assert found[:3] == ("It rains. We stay. Why?", ["x", "y"], 1)


def test_a_question_may_hold_its_choices():
    question = {"stem": "Why?", "choices": [{"text": "x", "label": "A"}, {"text": "y"}]}
    assert from_rows({"question": question, "answerKey": "B"})[0][:3] == ("Why?", ["x", "y"], 1)


def test_text_that_is_not_read_is_warned_of(caplog):
    row = {"id": "a-1", "question": "Why?", "choices": ["x", "y"], "label": 0}
    from_rows(row)
    assert "--text_column" not in caplog.text
    from_rows(row | {"scene": "It rains, so we stay."})
    assert "--text_column=scene,question" in caplog.text


def test_a_long_passage_leaves_room_for_its_question():
    tokenizer = MINI.tokenizer()
    row = {"article": "the " * 50, "question": "is it", "choices": ["a", "a a"], "label": 0}
    examples, truncated = encode_questions(tokenizer, from_rows(row), 10)
    tokens = tokenizer.convert_ids_to_tokens(examples.token_ids.tolist())
    assert " ".join(tokens[-10:]) == "[CLS] the the the is it [SEP] a a [SEP]"
    assert truncated == 2


def test_held_out_questions_are_read_back_whatever_the_flags(tmp_path):
    row = {"p": "Où?", "q": "1 or 0?", "c": ["1", "0"], "y": "B"}
    flags = {"text_column": "p,q", "choice_columns": "c", "label_column": "y"}
    (question,) = from_rows(row, **flags)
    write_json_lines(path := str(tmp_path / "held_out.jsonl"), [question.as_row()])
    assert read_questions(path, encoding="cp1252", **flags).records == [question._replace(line=1)]
