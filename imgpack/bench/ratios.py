"""Compares two rows round by round, so that whatever slowed a whole round cancels out."""

import math
import statistics
from typing import NamedTuple

from imgpack.bench.results import ROUNDS, Row

_STUDENTS_T = (2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.2)  # at 95%, from ROUNDS pairs up
_LEAST_MARGIN = 0.03  # for what all rounds of a run share, such as where its files lie
_MARGIN_OF_FEW = 0.1


class Ratio(NamedTuple):
    """Of 20 further runs, about 19 would give a value between `low` and `high`."""

    value: float
    low: float
    high: float

    @property
    def is_tie(self) -> bool:
        return self.low <= 1 <= self.high

    def at_most(self, limit: "Ratio") -> "Ratio":
        return Ratio(*map(min, self, limit))

    def __str__(self) -> str:
        return f"{self.value:.2f}x ({self.low:.2f} to {self.high:.2f})"


def ratio(row: Row, other: Row) -> Ratio:
    """The ratio of the two rows' rates, with its interval."""
    logs = [math.log(run["rate"] / its["rate"]) for run, its in zip(row.runs, other.runs, strict=False)]
    if len(logs) < ROUNDS:
        margin = max((max(logs) - min(logs)) / 2, _MARGIN_OF_FEW)
    else:
        factor = _STUDENTS_T[min(len(logs) - ROUNDS, len(_STUDENTS_T) - 1)]
        error = statistics.stdev(logs) * math.sqrt(2 / len(logs))  # of this run's mean, and of the next one's
        margin = max(factor * error, _LEAST_MARGIN)
    middle = statistics.mean(logs)
    return Ratio(math.exp(middle), math.exp(middle - margin), math.exp(middle + margin))


def gain(row: Row, baseline: Row, ceiling: Row | None, slack: float = 1) -> Ratio:
    """The speed-up over the baseline, capped by `ceiling`, the model's own rate. `slack` widens the interval."""
    value, low, high = ratio(row, baseline)
    found = Ratio(value, low / slack, high * slack)
    if not (ceiling and ceiling.rate):
        return found
    return found.at_most(Ratio(*(max(each, 1) for each in ratio(ceiling, baseline))))
