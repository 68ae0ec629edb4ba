"""Draws `Lines` as SVG."""

import io
from typing import Any

from imgpack.bench.reporting.blocks import Lines
from imgpack.errors import printable

_OURS = ("#2563eb", "#38bdf8", "#1e3a8a", "#0d9488", "#818cf8")
_OTHERS = ("#4b5563", "#d97706", "#9333ea", "#dc2626", "#65a30d", "#db2777", "#a16207", "#fb923c", "#a8a29e")
_INCHES = (4.6, 2.9)
_LEGEND_LINE = 0.19


def svg(lines: Lines) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    settings = {"text.parse_math": False, "svg.hashsalt": "imgpack", "svg.fonttype": "none", "font.size": 10}
    with matplotlib.rc_context(settings):
        (width, height) = _INCHES
        out = io.BytesIO()
        figure = Figure((width, height + _LEGEND_LINE * (len(lines.series) + 1) / 2), layout="constrained")
        axes = figure.subplots()
        _plot(axes, lines)
        _scale(axes, lines)
        axes.set(xlabel=lines.x_label, ylabel=lines.y_label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        spacing = {"handlelength": 1.2, "columnspacing": 0.8, "labelspacing": 0.3}
        figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9, **spacing)
        figure.savefig(out, format="svg", metadata={"Date": None})
    return out.getvalue()


def _plot(axes: Any, lines: Lines) -> None:
    used = {_OURS: 0, _OTHERS: 0}
    for number, (name, points) in enumerate(lines.series.items()):
        colours = _OURS if name.startswith("imgpack") else _OTHERS
        style = {
            "color": colours[used[colours] % len(colours)],
            "marker": "" if lines.is_curve else "os^Dv"[number % 5],
        }
        used[colours] += 1
        axes.plot(*zip(*sorted(points), strict=True), ms=4, label=printable(name), **style)
    if lines.measured:
        axes.plot(*zip(*lines.measured, strict=True), "o", ms=6, color="black", fillstyle="none", label="measured")
    if lines.level:
        axes.axhline(lines.level[1], color="black", linestyle=":", label=lines.level[0])


def _scale(axes: Any, lines: Lines) -> None:
    from matplotlib import ticker

    if lines.is_curve:
        axes.set(xscale="log", yscale="log", xmargin=0)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(major_locator=ticker.LogLocator(subs=(1, 2, 5), numticks=12), major_formatter="{x:g}")
            axis.set_minor_locator(ticker.NullLocator())
        return
    axes.set_ylim(0, None)
    axes.yaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    if all(isinstance(x, int) for points in lines.series.values() for x, _ in points):
        axes.set_xticks(sorted({x for points in lines.series.values() for x, _ in points}))
