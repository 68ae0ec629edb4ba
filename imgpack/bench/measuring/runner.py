"""Runs one case at a time, and saves the results after each."""

import dataclasses
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from imgpack.augment import Recipe
from imgpack.bench.job import Assignment
from imgpack.bench.loaders import ALBUMENTATIONS, BASELINES, DIFFERENCES, FOLDER, LOADERS, TORCHVISION, refusal
from imgpack.bench.measuring import page_cache
from imgpack.bench.measuring.corpus import Corpus
from imgpack.bench.measuring.forks import Forks, Outcome
from imgpack.bench.measuring.packs import pack_again
from imgpack.bench.measuring.trial import Trial, check_epochs
from imgpack.bench.options import BenchOptions
from imgpack.bench.results import METRICS, Case, Results, Row

_CLEARLY = 1.08  # faster than one worker for each core
_SUMMED = ("rate", "cpu_cores", "bytes_read", "batches")  # over ranks; the rest are averaged


@dataclasses.dataclass
class Runner:
    options: BenchOptions
    results: Results
    path: Path  # of results.json
    corpus: Corpus
    recipes: dict[str, Recipe]
    forks: Forks
    url: str
    announce: Callable[[str, float | None], None]  # what is under way, and the share of the work that is done

    def add(self, cases: list[Case], group: str) -> list[Row]:
        """Adds the cases to a group, and returns their rows with whatever has been measured of them."""
        known = {row.case: row for row in self.results.rows}
        rows = [known.get(case) or Row(case, [], self._note(case)) for case in cases]
        for row in rows:
            row.groups = list(dict.fromkeys([*row.groups, group]))
        self.results.rows += [row for row in rows if row.case not in known]
        return rows

    def run(self, row: Row, number: int, share: float | None) -> None:
        """Measures the row for round `number`, counted from 0, unless it has had that round or has failed."""
        if row.status in ("ok", "not run") and len(row.runs) <= number:
            self.announce("Round {}: {} {} on {}, {}".format(number + 1, *row.case[:3], row.case.cache), share)
            self._repeat(row)
            self.results.save(self.path)

    def is_refused(self, case: Case) -> bool:
        return case.loader in LOADERS and bool(refusal(case.loader, self._job(case, 0, 0)))

    def _note(self, case: Case) -> str:
        notes = ["Your own loader." if case.loader in self.options.loaders else DIFFERENCES.get(case.loader, "")]
        is_a_reader = case.loader in LOADERS and LOADERS[case.loader].in_workers and case.loader not in BASELINES
        if is_a_reader and self._library(case) == ALBUMENTATIONS:
            notes.append("Decodes and augments as Albumentations does.")
        if case.cache == "remote" and case.loader.startswith("imgpack"):
            notes.append("From remote storage, shuffles by blocks.")
        if rewritten := self._pack_of(case).get("rewritten"):
            notes.append(f"Packing rewrote {rewritten:,} of its images.")
        return " ".join(filter(None, notes))

    def _library(self, case: Case) -> str:
        """The library that decodes and augments. A format's reader gets the baseline's, so only the storage differs."""
        is_the_recipe = case.recipe == self.options.recipe_name
        return ALBUMENTATIONS if is_the_recipe and self.results.baseline == ALBUMENTATIONS else TORCHVISION

    def _pack_of(self, case: Case) -> dict[str, Any]:
        return (self.results.packs | self.results.remedies).get(case.storage, {})

    def _repeat(self, row: Row) -> None:
        started = time.monotonic()
        case = row.case
        seed = len(row.runs)
        outcome = self._prepare(case) or (self._pack(case) if case.stage == "pack" else self._measure(case, seed))
        if "status" not in outcome:
            row.status = "ok"
            row.reason = ""
            row.runs.append({**outcome, "wall_s": round(time.monotonic() - started, 2)})
        else:
            reason = outcome["reason"].replace(str(self.corpus.scratch), "SCRATCH")
            row.status = outcome["status"]
            row.reason = reason

    def _prepare(self, case: Case) -> Outcome | None:
        """Put the case's files into its cache state, or say why it cannot run."""
        if error := self._pack_of(case).get("error"):
            return {"status": "failed", "reason": f"Packing failed: {error}"}
        storages = [FOLDER if case.stage == "pack" else case.storage]
        if case.storage == "own":
            storages = [FOLDER, *self.results.packs]
        files = [path for storage in storages for path in self.corpus.files(storage)]
        if case.cache != "cold":
            page_cache.warm(files)
        elif reason := page_cache.evict(files):
            return {"status": "not cold", "reason": reason}
        return None

    def _pack(self, case: Case) -> Outcome:
        if error := (packed := pack_again(self.corpus, case.storage)).get("error"):
            return {"status": "failed", "reason": error}
        return dict.fromkeys(METRICS) | {"rate": len(self.corpus.labels) / packed["seconds"]}

    def _measure(self, case: Case, seed: int) -> Outcome:
        trials = [self._trial(case, seed, rank) for rank in range(case.ranks)]
        outcomes, memory = self.forks.run(trials, self.options.case_timeout)
        if "status" in outcomes[0]:
            return outcomes[0]
        labels = self.corpus.labels
        expected = labels[labels < case.classes] if case.classes else labels
        if problem := check_epochs([outcome["epochs"] for outcome in outcomes], expected):
            return {"status": "failed", "reason": problem}
        run: dict[str, Any] = {"peak_memory": memory, "timeline_s": outcomes[0]["timeline_s"]}
        for name in (*(name for name in METRICS if name != "peak_memory"), "batches"):
            values = [float(outcome[name]) for outcome in outcomes if outcome[name] is not None]
            combine = sum if name in _SUMMED else statistics.mean
            run[name] = round(combine(values), 4) if values else None
        return run

    def _job(self, case: Case, seed: int, rank: int) -> Assignment:
        setup = self.results.setup
        scratch = self.corpus.scratch
        return Assignment(
            folder=str(scratch / FOLDER),
            packs={format: str(scratch / format) for format in self.results.packs},
            remedies={name: str(scratch / name) for name in self.results.remedies},
            stage="train" if case.stage == "paced" else case.stage,
            recipe=self.recipes[case.recipe],
            device=setup["device"],
            labels=self.corpus.labels,
            url=self.url if case.cache == "remote" else "",
            seed=seed,
            rank=rank,
            fields=self.corpus.facts.get("fields", []),
            library=self._library(case),
            is_cold=case.cache == "cold",
            opening=self.corpus.opening,
            **{name: getattr(case, name) for name in ("batch_size", "workers", "storage", "ranks", "classes")},
        )

    def _trial(self, case: Case, seed: int, rank: int) -> Trial:
        setup = self.results.setup
        job = self._job(case, seed, rank)
        seconds = self.options.seconds * (3 if self.options.full else 1) / (2 if case.stage == "read" else 1)
        # Split over threads, the small model would mostly measure their waiting for one another.
        is_small = case.stage == "train" and setup["model"] == "small"
        threads = 1 if is_small else max(self.results.machine["cores"] // case.ranks, 1)
        loader = self.options.loaders.get(case.loader, case.loader)
        step_ms = self._pace(case) if case.stage == "paced" else self.options.step_ms
        return Trial(job, loader, setup["model"], step_ms, seconds, case.cache == "cold", threads, setup["amp"])

    def _pace(self, case: Case) -> float:
        """The milliseconds that the case took to load a batch in the first round. Its curve bends at that step time."""
        loading = [
            run["rate"] for row in self.results.find(**case._replace(stage="load")._asdict()) for run in row.runs
        ]
        step_ms = round(1000 * case.batch_size / loading[0], 2) if loading else 1
        return self.results.setup["paces"].setdefault(case.loader, step_ms)

    def best_baseline(self, cases: list[Case]) -> str:
        """The name of the fastest baseline. If none runs, one that would if it were installed or mended."""
        return max(self._tried(cases), key=lambda row: (row.rate, row.status != "unsupported")).case.loader

    def _tried(self, cases: list[Case]) -> list[Row]:
        for row in (rows := self.add(cases, "tuning")):
            self.run(row, 0, None)
        return rows

    def best_workers(self, tuning: list[Case]) -> int:
        """The baseline's best worker count. Each count gets one run, so the first stays unless it is clearly beaten."""
        rows = self._tried(tuning)
        best = max(rows, key=lambda row: row.rate)
        return (best if best.rate > _CLEARLY * rows[0].rate else rows[0]).case.workers
