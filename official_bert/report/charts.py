"""A learning curve as inline SVG."""

import math
from collections.abc import Mapping
from xml.etree.ElementTree import Element

from official_bert.report.markup import tag

_WIDTH, _HEIGHT = 320, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 302, 10, 156  # the edges of the plot
_MAX_POINTS = 400
_MAX_DOTS = 40


def _ticks(low: float, high: float, least_gap: float = 0.0) -> list[float]:
    """About five round values that enclose the range."""
    rough = max((high - low) / 4, least_gap, abs(high) * 1e-3) or 0.25
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / gap)
    return [index * gap for index in range(first, max(math.ceil(high / gap), first + 1) + 1)]


def _tick_text(value: float) -> str:
    return f"{value / 1000:g}k" if abs(value) >= 10_000 else f"{value:g}"


def curve(title: str, by_step: Mapping[int, float], marked_step: int = 0) -> Element | None:
    """None if there are too few finite values for a line."""
    points = sorted((step, value) for step, value in by_step.items() if math.isfinite(value))
    if len(points) < 2:
        return None
    points = points[: -1 : math.ceil(len(points) / _MAX_POINTS)] + points[-1:]
    steps, values = zip(*points, strict=True)
    across, up = _ticks(0, steps[-1], least_gap=1), _ticks(min(values), max(values))

    def x(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / steps[-1], 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - up[0]) / (up[-1] - up[0]), 1)

    parts = [tag("text", "step", x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 3, text_anchor="middle")]
    for value in up:
        parts += [
            tag("line", x1=_LEFT, x2=_RIGHT, y1=y(value), y2=y(value), class_="grid"),
            tag("text", _tick_text(value), x=_LEFT - 6, y=y(value) + 4, text_anchor="end"),
        ]
    parts += [
        tag("text", _tick_text(step), x=x(step), y=_BOTTOM + 16, text_anchor="middle")
        for step in across
        if step <= steps[-1]
    ]
    if 0 < marked_step < steps[-1]:
        place = x(marked_step)
        parts.append(tag("line", x1=place, x2=place, y1=_TOP, y2=_BOTTOM, class_="kept"))
    parts.append(tag("polyline", points=" ".join(f"{x(s)},{y(v)}" for s, v in points)))
    if len(points) <= _MAX_DOTS:
        parts += [
            tag("circle", tag("title", f"step {step:,}: {value:.4g}"), cx=x(step), cy=y(value), r=3)
            for step, value in points
        ]
    chart = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", title), chart)
