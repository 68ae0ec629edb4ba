"""Runs a plan's cases in interleaved rounds, within the time allowed, saving after each."""

import dataclasses
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from imgpack.augment import Recipe
from imgpack.bench.job import Assignment
from imgpack.bench.loaders import DIFFERENCES, FOLDER, LOADERS
from imgpack.bench.measuring import page_cache
from imgpack.bench.measuring.corpus import Corpus
from imgpack.bench.measuring.forks import Forks, Outcome
from imgpack.bench.measuring.trial import Trial, check_epochs
from imgpack.bench.options import BenchOptions
from imgpack.bench.results import METRICS, Case, Results, Row

_SUMMED = ("rate", "cpu_cores", "bytes_read", "batches")  # over ranks; the rest are averaged
_GRACE = 10  # seconds by which a case may overrun the budget


@dataclasses.dataclass
class Runner:
    options: BenchOptions
    results: Results
    path: Path  # of results.json
    corpus: Corpus
    recipes: dict[str, Recipe]
    forks: Forks
    url: str
    deadline: float
    announce: Callable[[str, float | None], None]  # what is under way, and the share of the work that is done

    def add(self, planned: dict[Case, list[str]]) -> list[Row]:
        """The plan's rows, with whatever an interrupted run had measured."""
        known = {row.case: row for row in self.results.rows}
        rows = [known.pop(case, Row(case, [], self._note(case))) for case in planned]
        for row in rows:
            row.groups = planned[row.case]
        self.results.rows = [*rows, *known.values()]
        return rows

    def run(self, rows: list[Row], rounds: int, shows_share: bool = True) -> None:
        for repeat in range(rounds):
            for place, row in enumerate(rows):
                if row.status not in ("ok", "not run") or len(row.runs) > repeat:
                    continue
                if time.monotonic() + (row.runs[-1]["wall_s"] if row.runs else 0) > self.deadline:
                    continue
                share = (repeat * len(rows) + place) / (self.options.repeats * len(rows)) if shows_share else None
                self.announce("Round {}: {} {} on {}, {}".format(repeat + 1, *row.case[:3], row.case.cache), share)
                self._repeat(row)
                self.results.save(self.path)

    def _note(self, case: Case) -> str:
        notes = [DIFFERENCES.get(case.loader, "") if case.loader in LOADERS else "Your own loader."]
        if case.cache == "remote" and case.loader.startswith("imgpack"):
            notes.append("From remote storage, shuffles by blocks.")
        if rewritten := self.results.packs.get(case.storage, {}).get("rewritten"):
            notes.append(f"Packing rewrote {rewritten:,} of its images.")
        return " ".join(filter(None, notes))

    def _repeat(self, row: Row) -> None:
        started = time.monotonic()
        outcome = self._prepare(row.case) or self._measure(row.case)
        if "status" not in outcome:
            row.status, row.reason = "ok", ""
            row.runs.append({**outcome, "wall_s": round(time.monotonic() - started, 2)})
        elif not (outcome.get("timed_out") and time.monotonic() > self.deadline):  # that is not the case's fault
            reason = outcome["reason"].replace(str(self.corpus.scratch), "SCRATCH")
            row.status, row.reason = outcome["status"], reason

    def _prepare(self, case: Case) -> Outcome | None:
        """Put the case's files into its cache state, or say why it cannot run."""
        if error := self.results.packs.get(case.storage, {}).get("error"):
            return {"status": "failed", "reason": f"Packing failed: {error}"}
        storages = [FOLDER, *self.results.packs] if case.storage == "own" else [case.storage]
        files = [path for storage in storages for path in self.corpus.files(storage)]
        if case.cache != "cold":
            page_cache.warm(files)
        elif reason := page_cache.evict(files):
            return {"status": "not cold", "reason": reason}
        return None

    def _measure(self, case: Case) -> Outcome:
        limit = min(self.options.case_timeout, self.deadline + _GRACE - time.monotonic())
        outcomes, memory = self.forks.run([self._trial(case, rank) for rank in range(case.ranks)], limit)
        if "status" in outcomes[0]:
            return outcomes[0]
        labels = self.corpus.labels
        expected = labels[labels < case.classes] if case.classes else labels
        if problem := check_epochs([outcome["epochs"] for outcome in outcomes], expected):
            return {"status": "failed", "reason": problem}
        run: dict[str, Any] = {"peak_memory": memory, "timeline_s": outcomes[0]["timeline_s"]}
        for name in (*(name for name in METRICS if name != "peak_memory"), "batches"):
            values = [float(outcome[name]) for outcome in outcomes if outcome[name] is not None]
            run[name] = round((sum if name in _SUMMED else statistics.mean)(values), 4) if values else None
        return run

    def _trial(self, case: Case, rank: int) -> Trial:
        setup, scratch = self.results.setup, self.corpus.scratch
        job = Assignment(
            folder=str(scratch / FOLDER),
            packs={format: str(scratch / format) for format in self.results.packs},
            recipe=self.recipes[case.recipe],
            device=setup["device"],
            labels=self.corpus.labels,
            url=self.url if case.cache == "remote" else "",
            rank=rank,
            fields=self.corpus.facts.get("fields", []),
            opening=self.corpus.opening,
            **{name: getattr(case, name) for name in ("batch_size", "workers", "stage", "storage", "ranks", "classes")},
        )
        seconds = self.options.seconds * (3 if self.options.full else 1) / (2 if case.stage == "read" else 1)
        # Split over threads, the small model would mostly measure their waiting for one another.
        is_small = case.stage == "train" and setup["model"] == "small"
        threads = 1 if is_small else max(self.results.machine["cores"] // case.ranks, 1)
        loader = self.options.loaders.get(case.loader, case.loader)
        once = case.cache == "cold"
        return Trial(job, loader, setup["model"], self.options.step_ms, seconds, once, threads)

    def best_workers(self, tuning: list[Case]) -> int:
        """The baseline's best worker count, from one run at each."""
        rows = self.add({case: ["key", "main"] for case in tuning})
        self.run(rows, 1, shows_share=False)
        return max(rows, key=lambda row: row.rate).case.workers
