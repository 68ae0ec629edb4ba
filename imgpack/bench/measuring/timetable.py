"""Fits a run into its time: the first round finds out what each case costs, and so which ones the run can have."""

import dataclasses
import time
from collections.abc import Iterable

from imgpack.bench.loaders import LOADERS
from imgpack.bench.measuring.cases import CaseSet
from imgpack.bench.measuring.runner import Runner
from imgpack.bench.results import ROUNDS, Case, Row

_MOST_ROUNDS = 12


@dataclasses.dataclass
class Timetable:
    runner: Runner
    deadline: float
    promised: dict[Row, int] = dataclasses.field(default_factory=dict)  # the rounds that each row is to have
    flexible: list[list[Row]] = dataclasses.field(default_factory=list)  # of the sets that take fewer rounds

    @property
    def _rounds(self) -> int:
        return self.runner.options.repeats or ROUNDS

    def first_round(self, case_sets: Iterable[CaseSet]) -> None:
        """A set's cases are compared with one another, so they are taken all or none."""
        results = self.runner.results
        for case_set in case_sets:
            if not case_set.takes_fewer_rounds:
                # A loader that compiles anew in every round waits for the time that is left in the end.
                self._promise_more([rows for rows in self.flexible if not any(_start_s(row.case) for row in rows)])
            taken = {row.case for row in self.promised}
            new = [case for case in case_set.cases if case not in taken]
            if not self._is_taken(case_set, new):
                results.left_out = list(dict.fromkeys([*results.left_out, case_set.about]))
                continue
            rows = self.runner.add(case_set.cases, case_set.group)
            for row in rows:
                self.runner.run(row, 0, 0)
            if case_set.takes_fewer_rounds:
                self.flexible.append([row for row in rows if row.case in new])
                self.promised |= dict.fromkeys(self.flexible[-1], 1)
            else:
                self.promised |= {row: self._rounds for row in rows if row.case in new or case_set.is_needed}

    def further_rounds(self) -> None:
        """Time that is left over goes into more rounds; in the end, of the verdict's cases alone."""
        options = self.runner.options
        rows = list(self.promised)
        self._promise_more(self.flexible)
        has_spare_rounds = options.repeats is None and self.deadline < float("inf")
        most = _MOST_ROUNDS if has_spare_rounds else self._rounds
        for number in range(1, most):
            left = self.deadline - time.monotonic()
            rows = [row for row in rows if self.promised[row] > min(number, self._rounds - 1)]
            if number >= self._rounds and _seconds(rows) > left:
                rows = [row for row in rows if "key" in row.groups]
            if (number >= self._rounds and _seconds(rows) > left) or (options.minutes and left < 0):
                return
            for place, row in enumerate(rows[::-1] if number % 2 else rows):  # so that a drift favours none
                self.runner.run(row, number, (number + place / len(rows)) / most)

    def _is_taken(self, case_set: CaseSet, cases: list[Case]) -> bool:
        """Whether there is time for these cases. Those that an interrupted run began are known to fit."""
        begun = {row.case for row in self.runner.results.rows if row.groups != ["tuning"]}
        seconds = sum(self._guess(case) for case in cases if case not in begun)
        if case_set.is_needed or not seconds:
            return True
        if case_set.takes_fewer_rounds:  # one round of these is worth more than the verdict's last
            return not self.runner.options.minutes or time.monotonic() + seconds <= self.deadline
        return self._rounds * seconds <= self._spare()

    def _promise_more(self, groups: list[list[Row]]) -> None:
        """As many rounds as fit, the same for all of a group."""
        for group in groups:
            rows = [row for row in group if self.promised[row] < self._rounds]
            more = max(self._spare(), 0) / seconds if (seconds := _seconds(rows)) else self._rounds
            self.promised |= {row: int(min(self.promised[row] + more, self._rounds)) for row in rows}

    def _spare(self) -> float:
        owed = sum(max(rounds - len(row.runs), 0) * _seconds([row]) for row, rounds in self.promised.items())
        return self.deadline - time.monotonic() - owed

    def _guess(self, case: Case) -> float:
        """Estimates a case's seconds from the most similar case that has run."""

        if self.runner.is_refused(case):
            return 0

        def likeness(row: Row) -> tuple[bool, ...]:
            is_stand_in = row.case.loader in (case.loader, self.runner.results.baseline)
            return is_stand_in and row.case.stage == case.stage, row.case.loader == case.loader, row.case == case

        likest = max((row for row in self.runner.results.rows if row.runs), key=likeness, default=None)
        is_first = likest is None or likest.case.loader != case.loader
        return (_start_s(case) if is_first else 0) + (_seconds([likest]) if likest else 0)


def _start_s(case: Case) -> float:
    return LOADERS[case.loader].start_s if case.loader in LOADERS else 0


def _seconds(rows: list[Row]) -> float:
    """The seconds that one round of these rows takes."""
    return sum(row.median("wall_s") or 0 for row in rows)
