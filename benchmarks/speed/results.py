"""Rows as a Markdown table and as a chart."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.speed.rows import Row

HEADER = "| Work | Our runtime | Peer | Ours | Theirs | Ratio (range) |\n|---|---|---|---|---|---|"


def table_line(row: Row) -> str:
    ratios = row.ratios()
    ratio = statistics.median(ratios)
    spread = f" ({ratios.min():.2f} to {ratios.max():.2f})" if len(ratios) > 1 else ""
    values = (f"{statistics.median(side):.3g} {row.unit}" for side in (row.ours, row.theirs))
    return f"| {' | '.join([row.work, row.runtime, row.peer, *values, f'{ratio:.2f}x{spread}'])} |"


def draw_chart(rows: Sequence[Row], path: Path) -> None:
    figure = Figure((12, 1.2 + 0.32 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="The peer's time or memory, divided by ours")
    for place, row in enumerate(rows):
        ratio = statistics.median(row.ratios())
        bars = axes.barh(place, ratio - 1, left=1, color="#2b6cb0" if ratio >= 1 else "#c05621")
        axes.bar_label(bars, [f"{ratio:.2f}x"], padding=3, fontsize=8)
    names = [f"{row.work}: ours on {row.runtime}, against {row.peer}" for row in rows]
    axes.set_yticks(range(len(rows)), names, fontsize=8)
    ticks = [0.25, 0.5, 1, 2, 4, 8, 16, 32]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)
