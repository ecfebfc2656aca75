import dataclasses
import html.parser
import math
import re
import subprocess
import sys

import matplotlib
import numpy as np
import pytest

from official_bert.report import ClassScores, Confusion, Mistake, Report, write_report
from official_bert.report.content import Baseline, Coverage, History, Repeats, WeightedWord
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.metrics import (
    MultiLabel,
    Score,
    SingleLabel,
    calibration_error,
)
from official_bert.tasks.classification.results import with_predictions
from tests import support

MARKUP = '"></title></svg><script>alert(1)</script><img src=x onerror=alert(1)> &amp;'


class Page(html.parser.HTMLParser):
    def __init__(self, folder, report):
        super().__init__()
        self.tags, self.texts = [], []
        write_report(str(folder / "report.html"), report)
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def named(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def full_report(text):
    confusion = Confusion([text, "b"], np.array([[3, 1], [0, 2]]))
    history = History({1: 0.9, 2: 0.5}, {1: {text: 0.2}, 2: {text: 0.4}})
    mistakes = [Mistake(text, text, text, 0.9, text)]
    return Report(
        text, {text: 1.0}, history, confusion.class_scores(), confusion, mistakes, {"a": text}
    )


def test_users_text_stays_text(tmp_path):
    page, harmless = Page(tmp_path, full_report(MARKUP)), Page(tmp_path, full_report("a"))
    assert [(t, list(a)) for t, a in page.tags] == [(t, list(a)) for t, a in harmless.tags]
    assert page.texts.count(MARKUP) == 10
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)
    assert "a\ufffd\ufffd" in Page(tmp_path, full_report("a\0\ud83d")).texts


def test_scores_alone_make_a_page(tmp_path):
    page = Page(tmp_path, Report("Title", {"eval_f1": 0.5, "total": 1200, "eval_mcc": math.nan}))
    assert {"0.5000", "1,200", "nan"} <= set(page.texts)
    assert len(page.named("h2")) == 1


@pytest.mark.parametrize(
    "values", [[3, 2, 1], [0, 0, 0], [5e9, 5e9], [1, math.nan, math.inf, -1e-9]]
)
def test_a_curve_stays_inside_its_chart(tmp_path, values):
    page = Page(tmp_path, Report("", {}, History(dict(enumerate(values, start=1)))))
    _, line = page.tags[page.tags.index(("g", {"class": "curve"})) + 1]
    points = np.array(re.findall(r"[ML] (\S+) (\S+)", line["d"]), float)
    finite = [value for value in values if math.isfinite(value)]
    assert np.sign(np.diff(points[:, 1])).tolist() == (-np.sign(np.diff(finite))).tolist()
    assert ((points >= 0) & (points <= [320, 190])).all()


def test_curves_are_repeatable_and_self_contained_whatever_the_user_s_matplotlib_style(tmp_path):
    report = dataclasses.replace(full_report(r"$\broken$ 北"), step=1)
    page = Page(tmp_path, report)
    content = (tmp_path / "report.html").read_bytes()
    assert b"://" not in content and {"step", r"$\broken$ 北"} <= set(page.texts)
    assert page.named("figure")[0]["title"] == "step 1: 0.9\nstep 2: 0.5"
    assert b"The dashed line is step 1" in content and content.count(b"stroke-dasharray") == 2
    ids = [attributes["id"] for _, attributes in page.tags if "id" in attributes]
    assert len(ids) == len(set(ids))
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight"}):
        Page(tmp_path, report)
        assert matplotlib.rcParams["text.usetex"] and matplotlib.rcParams["svg.fonttype"] == "path"
    assert (tmp_path / "report.html").read_bytes() == content


@pytest.mark.slow
def test_importing_the_package_loads_neither_matplotlib_nor_jinja():
    code = (
        "import sys, official_bert.report; assert not {'matplotlib', 'jinja2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=support.ROOT, check=True)


def test_a_large_run_makes_a_small_page(tmp_path):
    counts = np.eye(500, dtype=int)
    counts[498, 499] = 777
    mistakes = [Mistake("x" * 10_000, "a", f"guess {i}", i / 1000) for i in range(1000)]
    history = History({step: 1 / step for step in range(1, 100_000)})
    confusion = Confusion([f"c{i}" for i in range(500)], counts)
    page = Page(tmp_path, Report("", {}, history, (), confusion, mistakes))
    assert "777" in page.texts
    assert [t for t in page.texts if t.startswith("guess")][::49] == ["guess 999", "guess 950"]
    assert (tmp_path / "report.html").stat().st_size < 100_000


def predicted(problem, logits, truth):
    texts = [(f"text {index}", None) for index in range(len(truth))]
    rows = Rows("a.csv", texts, np.array(truth), np.arange(len(truth)))
    return with_predictions(Report("", {}), problem, rows, np.float32(logits))


def test_a_classifier_s_mistakes_and_classes():
    report = predicted(SingleLabel("ab"), [[9, 0], [0, 1], [0, 3], [0, 2]], [0, 0, 0, 1])
    assert report.confusion.counts.tolist() == [[1, 2], [0, 1]]
    assert report.classes == [
        ClassScores("a", 1, 1 / 3, 0.5, 3),
        ClassScores("b", 1 / 3, 1, 0.5, 1),
    ]
    assert [(m.text, m.expected, m.predicted) for m in report.mistakes] == [
        ("text 2", "a", "b"),
        ("text 1", "a", "b"),
    ]


def test_mistakes_of_label_sets_and_scores():
    report = predicted(MultiLabel("ab"), [[9, 1], [-2, -4], [1, -1]], [[1, 0], [0, 1], [1, 0]])
    assert [(m.expected, m.predicted) for m in report.mistakes] == [("b", "(none)"), ("a", "a, b")]
    assert report.classes == [ClassScores("a", 1, 1, 1, 2), ClassScores("b", 0, 0, 0, 1)]
    report = predicted(Score(), [[1], [2], [3.5]], [1.5, 2, 1])
    assert [(m.expected, m.predicted) for m in report.mistakes] == [("1", "3.5"), ("1.5", "1")]


def test_users_text_stays_text_in_shading_warnings_and_settings(tmp_path):
    def page(text):
        mistake = Mistake(text * 3, "a", "b", words=[WeightedWord(len(text), 2 * len(text), -2)])
        more = {"warnings": [text], "base_model": text, "settings": {"label_column": text}}
        more |= {"baselines": [Baseline(text, {"eval_f1": 0.25}, [], note=text)]}
        more |= {"repeats": {"seeds": Repeats("Seeds", {"a": {text: 1.0}, "b": {text: 2.0}})}}
        return Page(tmp_path, Report("", {"eval_f1": 0.5}, mistakes=[mistake], **more))

    found = page(MARKUP)
    assert found.tags == page("a").tags and found.texts.count(MARKUP) == 7
    assert found.named("mark")[-1] == {"title": "-2", "style": "background:rgb(var(--right)/0.60)"}
    assert {"0.2500", "1.5000", "0.7071"} <= set(found.texts)


def test_accuracy_is_plotted_against_coverage_with_the_threshold(tmp_path):
    confidences, is_right = np.array([0.55, 0.9, 0.7, 0.9]), np.array([False, True, False, True])
    error = calibration_error(confidences, is_right)
    assert error == pytest.approx((0.55 + 0.7 + 0.2) / 4)
    coverage = Coverage(confidences, is_right, error, threshold=0.7)
    assert np.array(coverage.at([0, 0.9, 1])).tolist() == [[1, 0.5, 0], [0.5, 1, 1]]
    page = Page(tmp_path, Report("", {}, coverage=coverage))
    assert "75.0% of the texts, 66.7% of them rightly" in "".join(page.texts)
    assert sum("dasharray" in path.get("style", "") for path in page.named("path")) == 1
