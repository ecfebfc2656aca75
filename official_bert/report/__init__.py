"""Writes a run's `Report` as one HTML file that needs no network and runs no script.

Jinja2 and matplotlib are imported only then.
"""

import contextlib
import functools
import heapq
import io
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from official_bert.io import text_files
from official_bert.report.content import (
    MAX_MISTAKES,
    ClassScores,
    Confusion,
    Coverage,
    Mistake,
    Report,
    number,
    shown_scores,
)

__all__ = ["ClassScores", "Confusion", "Mistake", "Report", "write_report"]

_MAX_POINTS = 400
_MAX_MARKERS = 40
_DASHED = {"color": "gray", "linestyle": "--", "linewidth": 1}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
# Text stays text. Users' text, such as a curve's title, is laid out by the template instead.
_CHART_STYLE = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 11}


def write_report(path: str, report: Report) -> None:
    page = _template().render(
        report=report,
        coverage=report.coverage and _coverage_plot(report.coverage),
        curves=list(_curves(report)),
        last_step=max([0, *report.history.losses, *report.history.evaluations]),
        mistakes=heapq.nlargest(MAX_MISTAKES, report.mistakes, key=lambda m: m.confidence or 0),
    )
    text_files.write_lines(path, [_UNPRINTABLE.sub("\ufffd", page)])


@functools.cache
def _template() -> Any:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(
        number=number,
        percent="{:.1%}".format,
        shorten=_shorten,
        shaded=_shaded,
    )
    return environment.from_string(Path(__file__).with_name("template.html").read_text("utf-8"))


def _shorten(text: str, most: int = 700) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _shaded(mistake: Mistake) -> Iterator[tuple[str, float, float]]:
    """Each stretch of the text, its weight, and that as a fraction of the largest."""
    text, done = _shorten(mistake.text), 0
    largest = max((abs(word.weight) for word in mistake.words), default=0)
    for start, end, weight in mistake.words if largest > 0 else ():
        yield text[done:start], 0, 0
        yield text[max(start, done) : end], weight, abs(weight) / largest
        done = max(end, done)
    yield text[done:], 0, 0


def _curves(report: Report) -> Iterator[tuple[str, str, str]]:
    """The title, SVG and tooltip of each series that has two finite values or more."""
    evaluations = report.history.evaluations
    series = {"training loss": report.history.losses}
    for name in shown_scores(next(iter(evaluations.values()), {})):
        series[name] = {step: scores.get(name, math.nan) for step, scores in evaluations.items()}
    for title, by_step in series.items():
        finite = sorted(item for item in by_step.items() if math.isfinite(item[1]))
        if len(finite) >= 2:
            points = dict(finite[: -1 : math.ceil(len(finite) / _MAX_POINTS)] + finite[-1:])
            lines = [f"step {step:,}: {value:.4g}" for step, value in points.items()]
            tooltip = "\n".join(lines) if len(points) <= _MAX_MARKERS else ""
            yield title, _plot(points, report.step, salt=ascii(title)), tooltip


@contextlib.contextmanager
def _axes(salt: str, **options: Any) -> Iterator[Any]:
    """Of a chart of 320 by 190. `salt` makes its ids unique and repeatable."""
    from matplotlib import figure, style

    # matplotlib takes SVG options only from rcParams. The context restores the caller's.
    with style.context(["default", _CHART_STYLE | {"svg.hashsalt": salt}]):
        chart = figure.Figure(figsize=(320 / 72, 190 / 72))
        axes = chart.add_axes((0.17, 0.2, 0.77, 0.75), frameon=False, **options)
        axes.grid(axis="y", alpha=0.35)
        axes.tick_params(length=0, pad=6)
        yield axes


def _inside_svg(axes: Any) -> str:
    axes.figure.savefig(svg := io.StringIO(), format="svg", transparent=True)
    # Leave out the XML header and metadata. Group ids would repeat from one curve to the next.
    inside = svg.getvalue().partition("</metadata>")[2].rpartition("</svg>")[0]
    return inside.replace("<g id=", "<g class=")


def _plot(points: Mapping[int, float], kept_step: int, salt: str) -> str:
    from matplotlib import ticker

    with _axes(salt, xlim=(0, max(points)), xlabel="step") as axes:
        marker = "o" if len(points) <= _MAX_MARKERS else ""
        axes.plot([*points], [*points.values()], marker=marker, ms=5, clip_on=False, gid="curve")
        if 0 < kept_step < max(points):
            axes.axvline(kept_step, **_DASHED)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(ticker.MaxNLocator(5, steps=[2, 5], integer=axis is axes.xaxis))
            axis.set_major_formatter(lambda n, _: f"{n / 1000:g}k" if abs(n) >= 1e4 else f"{n:g}")
        return _inside_svg(axes)


def _coverage_plot(coverage: Coverage) -> str:
    from matplotlib import ticker

    # Among the most confident few, one mistake would set the scale.
    thresholds = np.quantile(coverage.confidences, np.linspace(0, 0.95, 96))
    with _axes("coverage", xlim=(0, 1), xlabel="coverage") as axes:
        axes.plot(*coverage.at(thresholds), marker=".", ms=2, clip_on=False, gid="coverage")
        if coverage.threshold is not None:
            axes.axvline(coverage.at(coverage.threshold)[0], clip_on=False, **_DASHED)
        axes.set_ylim(top=min(axes.get_ylim()[1], 1.002))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(lambda n, _: f"{100 * n:.4g}%")
        return _inside_svg(axes)
