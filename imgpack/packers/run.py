"""Runs the jobs of one command: resumes earlier work, has the shards written, and publishes when all are done."""

import contextlib
import dataclasses
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import imgpack
from imgpack.dataset import Rejection
from imgpack.dataset.manifest import SPLIT_NAMES, STAGING, from_checked_json, to_checked_json
from imgpack.dataset.mask_survey import warn_of_mask_values
from imgpack.errors import ImgpackError, warn
from imgpack.options import PackOptions
from imgpack.packers.job import PackJob
from imgpack.packers.publish import assemble, discard_work, finish_publishing, has_journal, publish
from imgpack.packers.shard import RECEIPT_SUFFIX, Outcome
from imgpack.packers.summary import PackSummary, summarise
from imgpack.packers.tasks import RUN, make_shards
from imgpack.storage import Place, join
from imgpack.storage.locks import ALONE, LOCKS, BusyError, locked

_PARTS = f"{STAGING}/parts"


class Run:
    """One writer at a destination. Entering takes the lock, and finishes any publishing that was cut short."""

    def __init__(self, place: Place, options: PackOptions) -> None:
        self.place = place
        self.part, self._parts = map(int, options.part or (0, 0))
        self.has_published = False

    def __enter__(self) -> "Run":
        place = self.place
        created = self.place.size("") is None
        if place.root.rpartition("/")[2] in SPLIT_NAMES and "work" in place.entries(STAGING) and not place.read(RUN):
            raise ImgpackError(
                f"{place.root}: a run that writes to the folder above has not finished. Finish it first."
            )
        with contextlib.ExitStack() as stack:
            stack.callback(self._remove_empty_folders, created)
            role = f"{self.part}-of-{self._parts}" if self._parts else ALONE
            self.check_lock = stack.enter_context(locked(place, role))
            stack.callback(self._tidy)
            self.finished = None  # the journal of the interrupted run
            if has_journal(place):
                with self._turn_to_publish():
                    self.finished = finish_publishing(place)
            self._leave = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._leave()

    def finished_as(self, jobs: list[PackJob]) -> dict[str, PackSummary] | None:
        """The jobs' summaries, if entering this run finished publishing these same jobs; otherwise None."""
        appended = all(job.earlier and not job.shards for job in jobs)
        if not self.finished or not (appended or self.finished["digest"] == _digest(jobs)):
            return None
        self.has_published = True
        summaries = {}
        for job in jobs:
            fields = self.finished["summaries"][job.split]
            rejected = [Rejection(*each) for each in fields["rejected"]]
            summaries[job.split] = PackSummary(**fields | {"rejected": rejected, "resumed": len(job.shards)})
        return summaries

    def carry_out(
        self, jobs: list[PackJob], more_options: dict[str, Any], then: Callable[[], None]
    ) -> dict[str, PackSummary]:
        """`then` is called once the packs are published, and before any other writer may come."""
        place = self.place
        digest = _digest(jobs)
        self._take_up(jobs, more_options)
        tasks = [(job, number) for job in jobs for number in range(len(job.shards))]
        if self._parts:
            tasks = tasks[self.part - 1 :: self._parts]
            self.withdraw_part()
        outcomes = make_shards(place, jobs, tasks)
        self.check_lock()
        waiting = self.hand_in({"digest": digest}) if self._parts else []
        with self.turn_of_last_part(waiting) as notes:
            if self._parts and not notes:
                return {job.split: _part_summary(place, job, outcomes[job.split], waiting) for job in jobs}
            packs = {job.split: assemble(place, job, more_options) for job in jobs}
            self.check_lock()
            publish(place, packs, digest, append=any(job.earlier for job in jobs))
            self.has_published = True
            then()
        for job in jobs:
            packs[job.split].doubts.warn(job.view.path)
            warn_of_mask_values(job.view, packs[job.split].mask_values)
        return {
            split: dataclasses.replace(pack.summary, resumed=_kept(outcomes[split])) for split, pack in packs.items()
        }

    def withdraw_part(self) -> None:
        """Removes this part's mark, so that an earlier attempt does not count as finished while this one runs."""
        self.place.remove([self._mark(self.part)])

    def hand_in(self, note: dict[str, Any]) -> list[int]:
        """Mark this part as done. Returns the parts that are still to come."""
        self.place.write(self._mark(self.part), to_checked_json(note))
        waiting = self._parts_missing()
        return [] if self.part in waiting else waiting  # its mark is gone if another has published meanwhile

    @contextlib.contextmanager
    def turn_of_last_part(self, waiting: list[int]) -> Iterator[list[dict[str, Any]]]:
        """Yields the notes of all parts if this part is the one to publish, and otherwise an empty list."""
        with contextlib.nullcontext() if waiting else self._turn_to_publish():
            if not waiting and self._parts_missing():  # another part that ended at the same moment has done it
                self.has_published = True
            marks = [] if waiting or self.has_published else map(self._mark, range(1, self._parts + 1))
            yield [from_checked_json(self.place.read(mark) or b"", self.place.path(mark)) for mark in marks]

    def _take_up(self, jobs: list[PackJob], more_options: dict[str, Any]) -> None:
        """Keeps what an interrupted run of the same jobs left. The work of other jobs gets a warning or an error."""
        place = self.place
        options = jobs[0].options
        settings = {"imgpack": imgpack.__version__, "format": options.format, **options.recorded(), **more_options}
        for job in jobs:
            if job.split and place.size(join(job.split, RUN)) is not None:
                remedy = f"Let it finish, or remove {place.path(join(job.split, STAGING))}."
                cause = "a run that writes only to this folder has not finished"
                raise ImgpackError(f"{place.path(job.split)}: {cause}. {remedy}")
        before = None
        with contextlib.suppress(ValueError):
            before = from_checked_json(place.read(RUN) or b"", place.path(RUN))
        if before and (before["digest"], before["settings"]) == (_digest(jobs), settings):
            if not self._parts and not self._has_shards():
                cause = "finished no shard" if len(jobs[0].shards) > 1 else f"was in its one {options.format} file"
                warn(f"{place.root}: the interrupted run {cause}, so packing starts over. See --shard-size.")
            return
        if before:
            old = before["settings"]
            differing = [name for name in settings | old if old.get(name) != settings.get(name)]
            others = ", ".join(f"{name} was {old.get(name)}" for name in differing)
            cause = f"other options ({others})" if others else "a source that has changed since"
            if self._parts or (others and not options.overwrite and self._has_shards()):
                remedy = f"Repeat it as it was, or start over by removing {place.path(STAGING)}."
                raise ImgpackError(f"{place.root}: an unfinished run here had {cause}. {remedy}")
            warn(f"{place.root}: the unfinished run here had {cause}, so packing starts over.")
        if not self._parts:
            discard_work(place)
        place.write(RUN, to_checked_json({"digest": _digest(jobs), "settings": settings}))

    def _mark(self, part: int) -> str:
        return f"{_PARTS}/{part}-of-{self._parts}"

    def _parts_missing(self) -> list[int]:
        marks = {join(_PARTS, name) for name in self.place.entries(_PARTS)}
        return [part for part in range(1, self._parts + 1) if self._mark(part) not in marks]

    @contextlib.contextmanager
    def _turn_to_publish(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            while self._parts:
                with contextlib.suppress(BusyError):
                    stack.enter_context(locked(self.place, "publishing"))
                    break
                time.sleep(random.uniform(0.1, 1))  # two who backed off together must not keep meeting
            yield

    def _has_shards(self) -> bool:
        stages = (join(split, STAGING, "work") for split in ("", *SPLIT_NAMES))
        return any(name.endswith(RECEIPT_SUFFIX) for stage in stages for name in self.place.entries(stage))

    def _tidy(self) -> None:
        """Leave no trace, unless there is work worth keeping or other parts may be at it."""
        with contextlib.suppress(ImgpackError, OSError):  # the error that brought us here says more
            if self.has_published or not (self._parts or has_journal(self.place) or self._has_shards()):
                if not self.has_published:
                    self.check_lock()
                    discard_work(self.place)
                self.place.remove_tree(LOCKS)

    def _remove_empty_folders(self, created: bool) -> None:
        for folder in (LOCKS, STAGING, "") if created else (LOCKS, STAGING):
            self.place.remove_if_empty(folder)


def _digest(jobs: list[PackJob]) -> str:
    return "".join(job.digest for job in jobs)


def _kept(outcomes: list[Outcome]) -> int:
    return sum(outcome.state == "kept" for outcome in outcomes)


def _part_summary(place: Place, job: PackJob, outcomes: list[Outcome], waiting: list[int]) -> PackSummary:
    count = sum(outcome.count for outcome in outcomes)
    size = sum(outcome.size for outcome in outcomes)
    rejected = [each for outcome in outcomes for each in outcome.rejected]
    return summarise(
        job, place.path(job.split), count, size, rejected, {}, resumed=_kept(outcomes), waiting_for=waiting
    )
