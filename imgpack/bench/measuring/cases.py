"""Which cases a run has, most important first, and which of the report's tables each belongs to."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from imgpack.bench.loaders import BASELINE, CEILING, FOLDER, LOADERS, OURS, UNINDEXED
from imgpack.bench.options import BenchOptions
from imgpack.bench.results import Case

_REMOTE_WORKERS = 8  # per core: loose objects wait on the network, not on the CPU
_PAIRS_OF_STUDY = ((BASELINE, FOLDER), ("py-lmdb", "lmdb"), ("dali", FOLDER), ("dali", "tfrecord"))
_PAIRS_OF_SWEEPS = ((BASELINE, FOLDER), ("webdataset", "webdataset"), ("ffcv", "beton"), ("dali", FOLDER))


@dataclasses.dataclass(frozen=True)
class CasePlanner:
    options: BenchOptions
    cores: int
    cache: str  # the state that real training will have
    classes: int
    wanted: Callable[[Case], bool]
    best_workers: int = 0  # the baseline's, which every DataLoader then gets
    fastest: tuple[str, str] = (BASELINE, FOLDER)  # at loading; whatever it is, it gets to train too

    def case(self, stage: str, loader: str, storage: str, **changes: Any) -> Case:
        in_workers = loader in LOADERS and LOADERS[loader].in_workers
        usual = Case(stage, loader, storage, self.options.recipe_name, "warm", self.cores, self.options.batch_size)
        if in_workers:
            is_remote = changes.get("cache") == "remote" and loader == BASELINE
            usual = usual._replace(workers=_REMOTE_WORKERS * self.cores if is_remote else self.best_workers)
        return usual._replace(**changes)

    def tuning(self) -> list[Case]:
        counts = [self.cores, 2 * self.cores, *([self.cores // 2] if self.cores >= 4 else [])]
        return [self.case("load", BASELINE, FOLDER, workers=count) for count in counts]

    def plan(self) -> dict[Case, list[str]]:
        """Each case once, with its groups. The verdict rests on those in "key"."""
        study = self._packing() if "packing" in self.options.studies else iter(())
        groups = {"key": self._key(), "packing": study, "main": self._main()}
        if "remote" in self.options.studies or self.cache == "remote":
            groups["remote"] = self._remote()
        if "sweeps" in self.options.studies:
            groups |= self._sweeps()
        planned: dict[Case, list[str]] = {}
        for group, cases in groups.items():
            for case in filter(self._is_wanted, dict.fromkeys(cases)):
                planned.setdefault(case, []).append(group)
        return planned

    @property
    def _format(self) -> str:
        """Stands for all formats, where a case would say the same of each."""
        return self.options.formats[0]

    def _is_wanted(self, case: Case) -> bool:
        only, formats = self.options.only, self.options.formats
        is_chosen = not only or case.loader in (*only, *self.options.loaders, BASELINE, CEILING)
        is_stored = case.storage in (FOLDER, "memory", "own", *formats)
        return is_chosen and is_stored and _is_possible(case) and self.wanted(case)

    def _pairs(self) -> list[tuple[str, str]]:
        built_in = [name for name in LOADERS if name not in (CEILING, UNINDEXED)]
        pairs = [(name, storage) for name in built_in for storage in LOADERS[name].storages]
        return [*((name, "own") for name in self.options.loaders), *pairs]

    def _key(self) -> Iterator[Case]:
        yield from self.tuning()
        yield self.case("train", CEILING, "memory")
        for loader, storage in ((BASELINE, FOLDER), (OURS, self._format), (OURS, FOLDER), self.fastest):
            yield from (self.case(stage, loader, storage, cache=self.cache) for stage in ("train", "load"))
        yield from (self.case("read", BASELINE, FOLDER, cache=cache) for cache in ("warm", self.cache))
        yield self.case("decode", BASELINE, FOLDER)

    def _main(self) -> Iterator[Case]:
        pairs, is_full = self._pairs(), self.options.full
        # FFCV compiles for ten seconds in every case, so the quick run gives it only the one.
        quick = [pair for pair in pairs if is_full or pair[0] != "ffcv" or "ffcv" in self.options.only]
        ours = [pair for pair in quick if is_full or pair[0] in (BASELINE, OURS, *self.options.loaders)]
        yield from self.tuning()
        yield from (self.case("load", *pair) for pair in (*quick, (UNINDEXED, self._format), *pairs))
        yield self.case("train", CEILING, "memory")
        trained = [pair for pair in quick if pair in ours or pair[0] == "imgpack-dali" or self.options.only]
        yield from (self.case("train", *pair, cache=self.cache) for pair in trained)
        yield from (self.case("load", *pair, cache="cold") for pair in (quick if self.cache == "cold" else ours))
        readers = [pair for pair in pairs if pair[0] not in ("ffcv", "imgpack-dali", *self.options.loaders)]
        yield from (self.case("read", *pair, cache=cache) for cache in ("cold", "warm") for pair in readers)

    def _packing(self) -> Iterator[Case]:
        cache = "warm" if self.cache == "remote" else self.cache
        for recipe in ("few", "extensive", "heavy"):
            for pair in (*_PAIRS_OF_STUDY, (OURS, self._format)):
                yield self.case("train", *pair, recipe=recipe, cache=cache)

    def _remote(self) -> Iterator[Case]:
        yield self.case("load", BASELINE, FOLDER, cache="remote", workers=self.best_workers)
        yield from (self.case("load", *pair, cache="remote") for pair in self._pairs())

    def _sweeps(self) -> dict[str, Iterator[Case]]:
        pairs, most = [*_PAIRS_OF_SWEEPS, (OURS, self._format)], 2 * self.cores
        counts = sorted({0, self.cores, most, *(2**power for power in range(most.bit_length()))})

        def sweep(field: str, values: list[Any], stages: tuple[str, ...]) -> Iterator[Case]:
            for stage in stages:
                for value in values:
                    for pair in pairs:
                        case = self.case(stage, *pair, **{field: value})
                        yield case._replace(workers=max(case.workers // case.ranks, min(case.workers, 1)))

        return {
            "workers": sweep("workers", counts, ("load", "train")),
            "batch_size": sweep("batch_size", [16, 64, 128], ("load", "train")),
            "classes": sweep("classes", [0, max(self.classes // 5, 1)], ("load",)),
            "ranks": sweep("ranks", [1, 2, *([4] if self.cores >= 4 else [])], ("load", "train")),
        }


def _is_possible(case: Case) -> bool:
    if case.cache == "remote":  # LMDB cannot be read in place, and HTTP cannot list a folder
        return case.loader in (BASELINE, "webdataset") or (case.loader == OURS and case.storage not in (FOLDER, "lmdb"))
    return case.workers > 0 or LOADERS[case.loader].in_workers
