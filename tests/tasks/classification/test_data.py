"""From a table to texts and targets: columns, the kind of problem, and weights."""

import dataclasses

import numpy as np
import pytest
import sklearn.metrics

from official_bert.batching.windows import encode_texts
from official_bert.errors import BertError
from official_bert.tasks.classification.columns import ColumnNames, open_text_table
from official_bert.tasks.classification.data import Rows, read_labelled
from official_bert.tasks.classification.labels import class_weights, discover_problem
from official_bert.tasks.classification.metrics import MultiLabel, Score, SingleLabel
from tests.samples import MINI
from tests.support import DATA, needs_shared

NO_NAMES = ColumnNames()
TOKENIZER = MINI.tokenizer()


def source(tmp_path, content, given=NO_NAMES, recorded=NO_NAMES, pair=None, labelled=True):
    (path := tmp_path / "a.csv").write_text(content, encoding="utf-8")
    return open_text_table(str(path), given, recorded, pair, labelled)


def with_labels(tmp_path, labels, column="label", delimiter=","):
    lines = [f'It is text {index}{delimiter}"{label}"' for index, label in enumerate(labels)]
    return read_labelled(source(tmp_path, "\n".join([f"text{delimiter}{column}", *lines])))


def rows_of(targets):
    count = len(targets)
    return Rows(
        "a.csv", [(str(i), None) for i in range(count)], np.array(targets), np.arange(count)
    )


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("id,Text,note,Label", ("Text", None, "Label")),
        ("id,premise,hypothesis,gold_label", ("premise", "hypothesis", "gold_label")),
        ("id,Review,Title,Sentiment", ("Review", None, "Sentiment")),
    ],
)
def test_usual_names_are_recognised(tmp_path, header, expected):
    content = f"{header}\n1,It was good,So it was,a\n2,It was bad,So it goes,b\n"
    assert source(tmp_path, content).names == ColumnNames(*expected)


def test_unusual_names_go_by_content(tmp_path):
    content = "Nr;Urteil;Kommentar\n1;gut;Es war sehr gut\n2;gut;Gern wieder\n3;mies;Nie wieder\n"
    assert source(tmp_path, content).names == ColumnNames("Kommentar", None, "Urteil")


def test_a_column_for_each_label(tmp_path):
    rows = read_labelled(source(tmp_path, "id,text,rude,spam\n1,A b,1,\n2,C d,0,x\n3,E f,1,TRUE\n"))
    problem = discover_problem(rows, "auto", None)
    assert problem == MultiLabel(["rude", "spam"])
    assert rows.targets(problem).tolist() == [[1, 0], [0, 1], [1, 1]]
    with pytest.raises(BertError, match="line 2: the label column 'b' has '7'"):
        read_labelled(source(tmp_path, "text,a,b\nA b,1,7\n", ColumnNames(label="a, b")))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("head,rest,label\nIt is good,So it is,a\nIt is bad,Oh it is,b\n", "Give --text_column"),
        ("text,topic,sentiment\nIt is good,a,b\nIt is bad,b,a\n", "Give --label_column"),
        ("text\nIt is good\n", "one column, so no labels.*--delimiter.*This task takes a table"),
        ("id,label\n1,a\n2,b\n", "Give --text_column"),
        ("text,label\n", "a header but no rows"),
    ],
)
def test_columns_that_are_not_obvious_are_asked_for(tmp_path, content, message):
    with pytest.raises(BertError, match=message):
        source(tmp_path, content)


@pytest.mark.parametrize("header", ["", ",Kommentar\n"])
def test_a_column_number_from_training_is_not_trusted_elsewhere(tmp_path, header):
    content = f"{header}1,It was good\n2,It was bad\n"
    assert source(tmp_path, content, NO_NAMES, ColumnNames("1"), False, False).texts == [1]


@pytest.mark.parametrize(
    ("cells", "problem", "targets"),
    [
        (["Spam", " spam ", "ham", "Spam."], SingleLabel(["ham", "Spam"]), [1, 1, 0, 1]),
        (["10", "2.0", "2", "-1"], SingleLabel(["-1", "2", "10"]), [2, 1, 1, 0]),
        (["Food, drink", "n/a"], SingleLabel(["Food, drink", "n/a"]), [0, 1]),
        (["a; b", "B", "b", ""], MultiLabel(["a", "b"]), [[1, 1], [0, 1], [0, 1], [0, 0]]),
        (["['a, b']", "[]", "['c']"], MultiLabel(["a, b", "c"]), [[1, 0], [0, 0], [0, 1]]),
        (["0,1,2", "2,0", "1"], MultiLabel(["0", "1", "2"]), [[1, 1, 1], [1, 0, 1], [0, 1, 0]]),
        (["[0, 1]", "[1, 1]"], MultiLabel(["0", "1"]), [[0, 1], [1, 1]]),
        (["[0, 0, 1]", "[1, 0, 0]"], MultiLabel(["0", "2"]), [[0, 1], [1, 0]]),
        (["1,0", "0,0"], SingleLabel(["0", "1"]), [1, 0]),
        (["0.5", "1.5"], Score(1, 0.5), [0.5, 1.5]),
        (["0,5", "1,5"], Score(1, 0.5), [0.5, 1.5]),
    ],
)
def test_the_labels_show_the_problem(tmp_path, cells, problem, targets):
    rows = with_labels(tmp_path, cells)
    assert discover_problem(rows, "auto", None) == problem
    assert rows.targets(problem).tolist() == targets


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["3", "5", "3,5"], "line 4: the label '3,5' could be a number or two labels"),
        (["Yes, all", "Yes, some", "No"], "line 2: .* could be one label or several"),
        ([str(7 * i) for i in range(30)], "a score or one of 30 classes"),
        ([f"name{i}" for i in range(50)], "nearly every row has a label of its own"),
        (["1,250", "2,500"], "line 2: the score '1,250' could be 1.25 or 1250"),
        (["0.5", "1.5", "n/a"], "line 4: the score 'n/a' is not a number"),
        (["0", "1", "NaN"], "line 4: the label 'NaN' marks a gap"),
        (["a", "b", "#N/A"], "line 4: the label '#N/A' marks a gap"),
        (["a", "", "b"], "line 3: the label is empty"),
        (["a", "A"], "only the label 'a'"),
        (["0.5", "0.5"], "every score is 0.5"),
    ],
)
def test_doubtful_labels_are_refused(tmp_path, cells, message):
    rows = with_labels(tmp_path, cells)
    with pytest.raises(BertError, match=message):
        rows.parsed(discover_problem(rows, "auto", None))


def test_problem_type_settles_a_doubt(tmp_path):
    rows = with_labels(tmp_path, ["3", "5", "3,5"])
    assert rows.targets(discover_problem(rows, "regression", None)).tolist() == [3, 5, 3.5]
    assert discover_problem(rows, "multi_label", None) == MultiLabel(["3", "5"])


def test_a_stored_head_keeps_its_order(tmp_path):
    rows = with_labels(tmp_path, ["bad", "good"])
    assert discover_problem(rows, "auto", ["GOOD", "BAD"]).labels == ["good", "bad"]


def test_a_stray_label_and_a_total_are_warned_of(tmp_path, caplog):
    rows = read_labelled(source(tmp_path, "text,label\nA,0\nB,0\nC,1\nD,1\nTotal,2\n"))
    discover_problem(rows, "auto", None)
    assert "line 6: the label '2' is used only once" in caplog.text
    assert "line 6 is read as data. If it is a total" in caplog.text


@needs_shared
@pytest.mark.parametrize(
    ("name", "columns", "kind", "size"),
    [
        ("goemotions/dev.tsv", ("1", None, "2"), MultiLabel, 28),
        ("glue/STS-B/dev.tsv", ("sentence1", "sentence2", "score"), Score, 1),
        ("glue/RTE/dev.tsv", ("sentence1", "sentence2", "label"), SingleLabel, 2),
        ("glue/SST-2/dev.tsv", ("sentence", None, "label"), SingleLabel, 2),
    ],
)
def test_public_files_need_no_flags(name, columns, kind, size):
    table = open_text_table(str(DATA / name), NO_NAMES, NO_NAMES, None, True)
    problem = discover_problem(read_labelled(table), "auto", None)
    assert (table.names, type(problem), problem.size) == (ColumnNames(*columns), kind, size)


def test_class_weights():
    def weights(setting, problem, targets=(0, 0, 0, 1)):
        examples, _ = encode_texts(TOKENIZER, rows_of(targets).texts, 8)
        labelled = dataclasses.replace(examples, targets={"labels": np.array(targets)})
        return class_weights(setting, problem, labelled)

    classes = SingleLabel(["Food, drink", "b"])
    assert weights("balanced", classes) == pytest.approx([2 / 3, 2])
    assert weights("food, drink=3", classes) == [3, 1]
    assert weights("balanced", MultiLabel("ab"), [[1, 1], [0, 1], [0, 0], [0, 0]]) == [3, 1]
    for setting in ("c=2", "b=0", "b=nan", "b=x", "even"):
        with pytest.raises(BertError, match="--class_weights"):
            weights(setting, classes)


def test_one_telling_window_is_not_outvoted():
    logits, bounds = np.float32([[1, -1]] * 6 + [[-3, 3], [2, 1]]), np.array([0, 7, 8])
    classes, labels = SingleLabel("ab"), MultiLabel("ab")
    assert classes.decide(classes.join_windows(logits, bounds)).tolist() == [1, 0]
    assert labels.join_windows(logits, bounds).tolist() == [[1, 3], [2, 1]]
    np.testing.assert_allclose(Score().join_windows(logits[:, :1], bounds), [[3 / 7], [2]])


def test_multi_label_scores_agree_with_scikit_learn():
    draw = np.random.default_rng(0)
    truth = (draw.random((200, 5)) < 0.3).astype(np.uint8)
    logits = np.float32(truth + draw.normal(-0.5, 1, truth.shape))
    problem = MultiLabel("abcde")
    expected = {
        "eval_accuracy": sklearn.metrics.accuracy_score(truth, logits > 0),
        "eval_f1": sklearn.metrics.f1_score(truth, logits > 0, average="micro"),
        "eval_macro_f1": sklearn.metrics.f1_score(truth, logits > 0, average="macro"),
        "eval_average_precision": sklearn.metrics.average_precision_score(truth, logits),
        "eval_loss": sklearn.metrics.log_loss(truth.ravel(), problem.outputs(logits).ravel()),
    }
    scores = problem.scores(logits, truth, 8)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6)
