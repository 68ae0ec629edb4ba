"""The parts that a report is made of. They hold plain text; each output format escapes it in its own way."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple


class Bar(NamedTuple):
    """A cell that the page draws as a bar, with whiskers from `low` to `high`."""

    text: str
    value: float
    low: float
    high: float
    kind: str = "peer"  # or baseline, ours

    def __str__(self) -> str:
        return self.text


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str | Bar]]  # a short row's last cell spans the rest


class Lines(NamedTuple):
    """A chart that only the page shows."""

    x_label: str
    y_label: str
    series: dict[str, list[tuple[float, float]]]
    is_curve: bool = False  # worked out and not measured, on logarithmic axes
    measured: Sequence[tuple[float, float]] = ()  # rings to check curves by
    level: tuple[str, float] | None = None  # a line across, with its name


class Code(NamedTuple):
    text: str


Block = str | Table | Lines | Code


@dataclasses.dataclass
class Section:
    title: str
    blocks: list[Block]
    in_terminal: bool = False
    is_verdict: bool = False
    is_warning: bool = False
    is_chart: bool = False  # one of those that stand side by side under the verdict
    is_folded: bool = False


class Document(NamedTuple):
    title: str
    sections: list[Section]
