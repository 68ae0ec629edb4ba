"""Draws the README's chart."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from imgpack.cpus import usable_cpus

_OURS, _THEIRS = "#1f6feb", "#9aa4af"


def _bars(axes: Any, title: str, values: dict[str, float], colours: list[str], form: str) -> None:
    axes.bar_label(axes.barh(list(values), list(values.values()), color=colours), fmt=form)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_xticks([])
    axes.invert_yaxis()
    axes.set_title(title, loc="left", fontsize=10)


def draw(rates: dict[str, float], leads: dict[str, float], path: Path) -> None:
    """`rates` are the headline's, by loader. `leads` are over ImageFolder, by the kind of work."""
    figure = Figure((12, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    rates = dict(sorted(rates.items(), key=lambda item: -item[1]))
    colours = [_OURS if "imgpack" in name else _THEIRS for name in rates]
    _bars(left, "ImageNet JPEGs, images a second", rates, colours, " {:,.0f}")
    leads = {"Baseline JPEG": max(rates.values()) / rates["ImageFolder"], **leads}
    _bars(right, "imgpack, in times ImageFolder's speed", leads, [_OURS], " {:.1f}")
    figure.suptitle(f"Random resized crop to 224, on {usable_cpus()} cores")
    figure.savefig(path, dpi=100)
