"""Fits a run into its time: the first round finds out what each case costs, and so which ones the run can have."""

import dataclasses
import time
from collections.abc import Iterable

from imgpack.bench.loaders import BASELINE, LOADERS
from imgpack.bench.measuring.cases import Wish
from imgpack.bench.measuring.runner import Runner
from imgpack.bench.results import ROUNDS, Case, Row

_MOST_ROUNDS = 12


@dataclasses.dataclass
class Timetable:
    runner: Runner
    deadline: float
    rows: list[Row] = dataclasses.field(default_factory=list)

    @property
    def _rounds(self) -> int:
        return self.runner.options.repeats or ROUNDS

    def first_round(self, wishes: Iterable[Wish]) -> None:
        """A wish's cases are compared with one another, so they are taken all or none."""
        results = self.runner.results
        for wish in wishes:
            taken = {row.case for row in self.rows}
            new = [case for case in wish.cases if case not in taken]
            if not (wish.is_needed or self._fits(new)):
                results.left_out = list(dict.fromkeys([*results.left_out, wish.about]))
                continue
            rows = self.runner.add(wish.cases, wish.group)
            self.rows += [row for row in rows if row.case in new]
            for row in rows:
                self.runner.run(row, 0, 0)

    def further_rounds(self) -> None:
        """Time that is left over goes into more rounds; in the end, of the verdict's cases alone."""
        options, rows = self.runner.options, self.rows
        has_spare_rounds = options.repeats is None and self.deadline < float("inf")
        most = _MOST_ROUNDS if has_spare_rounds else self._rounds
        for number in range(1, most):
            left = self.deadline - time.monotonic()
            if number >= self._rounds and _seconds(rows) > left:
                rows = [row for row in rows if "key" in row.groups]
            if (number >= self._rounds and _seconds(rows) > left) or (options.minutes and left < 0):
                return
            for place, row in enumerate(rows[::-1] if number % 2 else rows):  # so that a drift favours none
                self.runner.run(row, number, (number + place / len(rows)) / most)

    def _fits(self, cases: list[Case]) -> bool:
        """Those of an interrupted run were found to fit then."""
        begun = {row.case for row in self.runner.results.rows if row.groups != ["tuning"]}
        added = self._rounds * sum(self._guess(case) for case in cases if case not in begun)
        owed = sum(max(self._rounds - len(row.runs), 0) * _seconds([row]) for row in self.rows)
        return not added or time.monotonic() + owed + added <= self.deadline

    def _guess(self, case: Case) -> float:
        """Its seconds, going by the likest case that has run."""

        def likeness(row: Row) -> tuple[bool, ...]:
            is_stand_in = row.case.loader in (case.loader, BASELINE)
            return is_stand_in and row.case.stage == case.stage, row.case.loader == case.loader, row.case == case

        likest = max((row for row in self.runner.results.rows if row.runs), key=likeness, default=None)
        is_first = likest is None or likest.case.loader != case.loader
        start = LOADERS[case.loader].start_s if is_first and case.loader in LOADERS else 0
        return start + (_seconds([likest]) if likest else 0)


def _seconds(rows: list[Row]) -> float:
    """Of one round."""
    return sum(row.median("wall_s") or 0 for row in rows)
