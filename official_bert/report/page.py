"""Lays a `Report` out as a page."""

import heapq
import numbers
from collections.abc import Iterable, Mapping, Sequence
from xml.etree.ElementTree import Element, tostring

import numpy as np

from official_bert.io import text_files
from official_bert.report.charts import curve
from official_bert.report.content import MAX_MISTAKES, ClassScores, Confusion, Mistake, Report
from official_bert.report.markup import tag
from official_bert.report.style import STYLE

_FORMAT_VERSION = 1
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MAX_MATRIX_CLASSES = 30
_MAX_TEXT_CHARACTERS = 700
_MAX_LABEL_CHARACTERS = 28
_MAX_LEVEL_HEADING = 60  # characters of all a matrix's labels; more are turned upright


def _number(value: float) -> str:
    return f"{value:,}" if isinstance(value, numbers.Integral) else f"{value:,.4f}"


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _shown(scores: Iterable[str]) -> list[str]:
    """The 2018 `loss` is `eval_loss` again, averaged by batch."""
    names = list(scores)
    return [name for name in names if not (name.startswith("loss") and f"eval_{name}" in names)]


def _pairs(pairs: Mapping[str, object], kind: str) -> Element:
    items = (tag("div", tag("dt", name), tag("dd", str(value))) for name, value in pairs.items())
    return tag("dl", *items, class_=kind)


def _table(heading: Iterable[Element], rows: Iterable[Iterable[Element]], kind: str) -> Element:
    body = tag("tbody", *(tag("tr", *cells) for cells in rows))
    table = tag("table", tag("thead", tag("tr", *heading)), body, class_=kind)
    return tag("div", table, class_="scroll")


def _curves(report: Report) -> list[Element]:
    history = report.history
    series = {"training loss": history.losses}
    for name in _shown(next(iter(history.evaluations.values()), {})):
        series[name] = {s: scores.get(name, np.nan) for s, scores in history.evaluations.items()}
    drawn = (curve(title, by_step, report.step) for title, by_step in series.items())
    figures = [figure for figure in drawn if figure is not None]
    if not figures:
        return []
    notes = []
    if 0 < report.step < max([*history.losses, *history.evaluations]):
        notes.append(tag("p", f"The dashed line is step {report.step:,}, which was kept."))
    if len(history.evaluations) < 2:
        notes.append(tag("p", "To see dev scores here too, train with --eval_steps."))
    return [tag("h2", "Learning curves"), *notes, tag("div", *figures, class_="curves")]


def _classes(classes: Sequence[ClassScores]) -> list[Element]:
    if not classes:
        return []
    names = ("Examples", "Precision", "Recall", "F1")
    heading = [tag("th", "Class"), *(tag("th", n, class_="number") for n in names), tag("td")]
    rows = (
        [
            tag("th", tag("bdi", one.label), scope="row"),
            tag("td", f"{one.support:,}", class_="number"),
            *(tag("td", f"{v:.3f}", class_="number") for v in (one.precision, one.recall, one.f1)),
            tag("td", tag("div", tag("div", style=f"width:{one.f1:.1%}"), class_="bar")),
        ]
        for one in classes
    )
    return [tag("h2", "Scores by class"), _table(heading, rows, "classes")]


def _matrix(confusion: Confusion | None) -> list[Element]:
    if confusion is None:
        return []
    counts, totals = confusion.counts, confusion.counts.sum(axis=1)
    note = "A row is the right class and a column the prediction. Shade is the share of the row."
    errors = totals + counts.sum(axis=0) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MAX_MATRIX_CLASSES])
    if len(shown) < len(counts):
        note += f" These are the {len(shown)} most confused of {len(counts):,} classes."
    names = [confusion.labels[index] for index in shown]
    turn = "upright" if sum(map(len, names)) > _MAX_LEVEL_HEADING else "level"

    def name_cell(name: str, **attributes: str) -> Element:
        return tag("th", tag("span", _cut(name, _MAX_LABEL_CHARACTERS)), title=name, **attributes)

    def cell(row: int, column: int) -> Element:
        if not (count := counts[row, column]):
            return tag("td")
        colour, shade = "right" if row == column else "wrong", 0.06 + 0.6 * count / totals[row]
        return tag("td", f"{count:,}", style=f"background:rgb(var(--{colour})/{shade:.2f})")

    heading = [tag("th"), *(name_cell(name, scope="col", class_=turn) for name in names)]
    rows = (
        [name_cell(name, scope="row"), *(cell(row, column) for column in shown)]
        for name, row in zip(names, shown, strict=True)
    )
    return [tag("h2", "Confusion matrix"), tag("p", note), _table(heading, rows, "matrix")]


def _mistakes(mistakes: Sequence[Mistake]) -> list[Element]:
    if not mistakes:
        return []
    shown = heapq.nlargest(MAX_MISTAKES, mistakes, key=lambda one: one.confidence or 0)
    ranked = any(one.confidence is not None for one in shown)
    placed = any(one.where for one in shown)

    def cells(one: Mistake) -> Iterable[Element]:
        if placed:
            yield tag("td", one.where, class_="where")
        yield tag("td", _cut(one.text, _MAX_TEXT_CHARACTERS), class_="text", dir="auto")
        for answer in (one.expected, one.predicted):
            yield tag("td", _cut(answer, _MAX_TEXT_CHARACTERS), dir="auto")
        if ranked:
            yield tag("td", f"{one.confidence or 0:.1%}", class_="number")

    names = ["Where"] * placed + ["Text", "Expected", "Predicted"] + ["Confidence"] * ranked
    return [
        tag("h2", "Most confident mistakes" if ranked else "Largest mistakes"),
        tag("p", "Read these first: some may be faults in the labels, not in the model."),
        _table((tag("th", name) for name in names), map(cells, shown), "mistakes"),
    ]


def write_report(path: str, report: Report) -> None:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", name="generator", content=f"official_bert report {_FORMAT_VERSION}"),
        tag("title", report.title),
        tag("style", STYLE),
    )
    scores = {name: _number(report.scores[name]) for name in _shown(report.scores)}
    body = tag(
        "body",
        tag("h1", report.title),
        _pairs(report.facts, "facts"),
        *([tag("h2", "Scores"), _pairs(scores, "scores")] if scores else []),
        *_curves(report),
        *_classes(report.classes),
        *_matrix(report.confusion),
        *_mistakes(report.mistakes),
    )
    page = tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")
    text_files.write_lines(path, ["<!DOCTYPE html>", page])
