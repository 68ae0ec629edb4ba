"""Which cases a run would like, most important first, and which of the report's tables each belongs to."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from imgpack.bench.loaders import (
    ALBUMENTATIONS,
    BASELINES,
    CEILING,
    FOLDER,
    LOADERS,
    OURS,
    OURS_DALI,
    OWN_READERS,
    PACKER,
    TORCHVISION,
    ULTRALYTICS,
    UNINDEXED,
)
from imgpack.bench.options import BenchOptions
from imgpack.bench.results import Case, Results

_REMOTE_WORKERS = 8  # per core: loose objects wait on the network, not on the CPU
_CLEAR_LEAD = 1.15  # in one round
_ONLY_BASELINES = {"yolo": ULTRALYTICS, "letterbox": ALBUMENTATIONS}  # of recipes that torchvision cannot run
_PAIRS_OF_STUDY = ((TORCHVISION, FOLDER), ("py-lmdb", "lmdb"), ("dali", FOLDER), ("dali", "tfrecord"))
_PAIRS_OF_SWEEPS = (("webdataset", "webdataset"), ("ffcv", "beton"), ("dali", FOLDER))


class CaseSet(NamedTuple):
    group: str  # the verdict rests on "key", and "main" fills the same tables
    cases: list[Case]
    about: str = ""  # what the report says was left out, if they do not fit the time
    takes_fewer_rounds: bool = False  # rather than be left out

    @property
    def is_needed(self) -> bool:
        return not self.about


@dataclasses.dataclass(frozen=True)
class CasePlanner:
    options: BenchOptions
    cores: int
    cache: str  # the state that real training will have
    classes: int
    wanted: Callable[[Case], bool]
    best_workers: int = 0  # the baseline's, which every DataLoader then gets
    remedies: Sequence[str] = ()
    baseline: str = TORCHVISION

    def case(self, stage: str, loader: str, storage: str, **changes: Any) -> Case:
        in_workers = loader in LOADERS and LOADERS[loader].in_workers
        usual = Case(stage, loader, storage, self.options.recipe_name, "warm", self.cores, self.options.batch_size)
        if in_workers:
            is_remote = changes.get("cache") == "remote" and loader in BASELINES
            usual = usual._replace(workers=_REMOTE_WORKERS * self.cores if is_remote else self.best_workers)
        return usual._replace(**changes)

    def baselines(self) -> list[Case]:
        """The verdict is against the fastest of these. Without fields, that is ImageFolder."""
        only = self.options.only
        others = [name for name in self._other_baselines() if self.options.fields and (not only or name in only)]
        if self.options.recipe_name in _ONLY_BASELINES:
            others.append(_ONLY_BASELINES[self.options.recipe_name])
        return [self.case("load", name, FOLDER, workers=self.cores) for name in dict.fromkeys([TORCHVISION, *others])]

    def _other_baselines(self) -> list[str]:
        return [ALBUMENTATIONS, *([ULTRALYTICS] if "boxes" in self.options.fields else [])]

    def tuning(self) -> list[Case]:
        counts = [self.cores, 2 * self.cores, *([self.cores // 2] if self.cores >= 4 else [])]
        return [self.case("load", self.baseline, FOLDER, workers=count) for count in counts]

    def case_sets(self) -> Iterator[CaseSet]:
        yield self._case_set("key", self._key())
        yield self._case_set("remedy", (self.case("load", OURS, name, cache=self.cache) for name in self.remedies))
        if "packing" in self.options.studies:
            yield self._case_set("packing", self._packing(), "the packing study")
        yield from self._of_readers()
        yield self._of_formats(self.cache)._replace(takes_fewer_rounds=True)
        yield self._case_set("paced", self._paced(), "the check of the predicted times")
        yield from map(self._of_formats, ("warm", "cold", "remote"))
        packing = (self.case("pack", PACKER, format) for format in self.options.formats)
        yield self._case_set("main", packing, "the formats' packing")
        yield from self._of_peers()
        if "remote" in self.options.studies or self.cache == "remote":
            yield self._case_set("remote", self._remote(), "the remote study")
        for field, cases in self._sweeps().items() if "sweeps" in self.options.studies else ():
            yield self._case_set(field, cases, f"the sweep of {field}")
        if self.options.full or self.options.minutes:
            yield from (self._case_set("main", [case], "further storages and stages") for case in self._all_others())

    def _paced(self) -> list[Case]:
        pairs = (self.baseline, FOLDER), (OURS, self._format)
        return [self.case("paced", *pair, cache=self.cache) for pair in pairs]

    def challenger(self, results: Results) -> CaseSet:
        """Adds training cases for the fastest loader, if it loads clearly faster than all those timed in training."""
        rows = [row for row in results.find(stage="load", cache=self.cache) if {"key", "main"} & {*row.groups}]
        trained = {row.case[1:3] for row in results.find("key", stage="train")}
        to_beat = _CLEAR_LEAD * max((row.rate for row in rows if row.case[1:3] in trained), default=0)
        fastest = sorted((row for row in rows if row.rate > to_beat), key=lambda row: row.rate)[-1:]
        earlier = [row.case for row in results.find("key")]  # an interrupted run's challenger is among them
        new = [row.case._replace(stage=stage) for row in fastest for stage in ("load", "train")]
        return self._case_set("key", earlier + new)

    def _case_set(self, group: str, cases: Iterable[Case], about: str = "") -> CaseSet:
        return CaseSet(group, list(filter(self._is_wanted, dict.fromkeys(cases))), about)

    @property
    def _format(self) -> str:
        """The one format that stands for all, in cases that would give the same result for each."""
        return self.options.formats[0]

    def _is_wanted(self, case: Case) -> bool:
        only = self.options.only
        formats = self.options.formats
        is_chosen = not only or case.loader in (
            *only,
            *self.options.loaders,
            TORCHVISION,
            self.baseline,
            CEILING,
            PACKER,
        )
        is_stored = case.storage in (FOLDER, "memory", "own", *formats, *self.remedies)
        return is_chosen and is_stored and _is_possible(case) and self.wanted(case)

    def _pairs(self) -> list[tuple[str, str]]:
        passed_over = {CEILING, UNINDEXED, ULTRALYTICS} - set(self._other_baselines())
        built_in = [name for name in LOADERS if name not in passed_over]
        pairs = [(name, storage) for name in built_in for storage in LOADERS[name].storages]
        return [*((name, "own") for name in self.options.loaders), *pairs]

    def _named(self) -> dict[str, list[str]]:
        """What each loader of `only` can read of this run's storages: loose files first."""
        names = [name for name in self.options.only if name in LOADERS]
        storages = (FOLDER, *self.options.formats)
        return {name: [storage for storage in storages if storage in LOADERS[name].storages] for name in names}

    def _key(self) -> Iterator[Case]:
        """The cases that the verdict rests on, ordered so that those to be compared run next to each other."""
        pairs = [(self.baseline, FOLDER), (OURS, self._format), (OURS, FOLDER)]
        for name, storages in self._named().items():
            pairs += [(name, storage) for storage in storages[: 2 if FOLDER in storages else 1]]
        pairs += [(name, "own") for name in self.options.loaders]
        yield self.case("train", CEILING, "memory")
        yield from (self.case(stage, *pair, cache=self.cache) for stage in ("train", "load") for pair in pairs)
        yield from (self.case(stage, self.baseline, FOLDER) for stage in ("load", "decode", "read"))
        yield self.case("read", self.baseline, FOLDER, cache=self.cache)
        yield self.case("pack", PACKER, self._format)

    def _of_readers(self) -> Iterator[CaseSet]:
        """Each format's own reader, imgpack's DALI back end, and the baselines that the verdict is not against."""
        pairs = [(OWN_READERS[format], format) for format in self.options.formats]
        pairs += [(OURS_DALI, self._format), *((name, FOLDER) for name in (TORCHVISION, *self._other_baselines()))]
        cache = "warm" if self.cache == "remote" else self.cache  # few of them read remote storage
        quick = [pair for pair in pairs if not LOADERS[pair[0]].start_s]
        for group in (quick, [pair for pair in pairs if pair not in quick]):
            case_set = self._case_set("main", (self.case("load", *pair, cache=cache) for pair in group))
            names = [case.loader for case in case_set.cases if case.loader != self.baseline]
            yield case_set._replace(about=f"other loaders ({', '.join(names)})", takes_fewer_rounds=True)

    def _of_formats(self, cache: str) -> CaseSet:
        cases = (self.case("load", OURS, format, cache=cache) for format in self.options.formats)
        return self._case_set("remote" if cache == "remote" else "main", cases, f"the formats' {cache} reads")

    def _of_peers(self) -> Iterator[CaseSet]:
        for name, storages in self._named().items():
            for storage in storages:
                cases = (self.case(stage, name, storage, cache=self.cache) for stage in ("load", "train"))
                yield self._case_set("main", cases, f"{name} on {storage}")
        for name, storage in (("dali", FOLDER), (UNINDEXED, self._format)):
            yield self._case_set("main", [self.case("load", name, storage, cache=self.cache)], f"{name} on {storage}")

    def _all_others(self) -> Iterator[Case]:
        pairs = self._pairs()
        yield from self.tuning()
        yield from (self.case("load", *pair) for pair in (*pairs, (UNINDEXED, self._format)))
        yield from (self.case("train", *pair, cache=self.cache) for pair in pairs)
        yield from (self.case("load", *pair, cache="cold") for pair in pairs)
        readers = [
            pair
            for pair in pairs
            if pair[0] not in ("ffcv", OURS_DALI, ALBUMENTATIONS, ULTRALYTICS, *self.options.loaders)
        ]
        yield from (self.case("read", *pair, cache=cache) for cache in ("cold", "warm") for pair in readers)

    def _packing(self) -> Iterator[Case]:
        cache = "warm" if self.cache == "remote" else self.cache
        for recipe in ("few", "extensive", "heavy"):
            for pair in (*_PAIRS_OF_STUDY, (OURS, self._format)):
                yield self.case("train", *pair, recipe=recipe, cache=cache)

    def _remote(self) -> Iterator[Case]:
        yield self.case("load", self.baseline, FOLDER, cache="remote", workers=self.best_workers)
        yield from (self.case("load", *pair, cache="remote") for pair in self._pairs())

    def _sweeps(self) -> dict[str, Iterator[Case]]:
        pairs = [(self.baseline, FOLDER), *_PAIRS_OF_SWEEPS, (OURS, self._format)]
        most = 2 * self.cores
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
    if case.cache == "remote":  # HTTP cannot list a folder
        return case.loader in (*BASELINES, "webdataset") or (case.loader == OURS and case.storage != FOLDER)
    return case.workers > 0 or LOADERS[case.loader].in_workers
