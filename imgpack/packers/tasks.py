"""Has shards made, on this machine or on a Ray cluster, and keeps count of progress and rejections."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from imgpack.cluster import connected, on_cluster
from imgpack.dataset import Rejection
from imgpack.dataset.manifest import STAGING
from imgpack.errors import ImgpackError, warn
from imgpack.packers.job import PackJob
from imgpack.packers.prepare import Prepared
from imgpack.packers.shard import Outcome, make_shard
from imgpack.progress import progress_bar
from imgpack.storage import Place

RUN = f"{STAGING}/run.json"  # says which jobs the staged work belongs to

Task = tuple[PackJob, int]  # a shard, by its number in the job


class _Tally:
    def __init__(self, jobs: list[PackJob], advance: Callable[[int], None]) -> None:
        self.outcomes: dict[str, list[Outcome]] = {job.split: [] for job in jobs}
        self._rejected = {job.split: list(job.view.rejected) for job in jobs}
        self._advance = advance

    def sample(self, job: PackJob, fate: Prepared | Rejection) -> None:
        self._advance(1)
        if isinstance(fate, Rejection):
            self._rejected[job.split].append(fate)
            job.check_rejections(self._rejected[job.split])

    def shard(self, job: PackJob, outcome: Outcome, samples_seen: bool) -> None:
        self.outcomes[job.split].append(outcome)
        if not samples_seen:
            self._advance(outcome.count)
            for rejection in outcome.rejected:
                self.sample(job, rejection)


def make_shards(place: Place, jobs: list[PackJob], tasks: list[Task]) -> dict[str, list[Outcome]]:
    """The outcomes by split, in no fixed order."""
    options = jobs[0].options
    total = sum(len(job.shards[number]) for job, number in tasks)
    with progress_bar("Packing", total, options.progress) as advance:
        tally = _Tally(jobs, advance)
        if options.ray and tasks:
            _on_ray(place, jobs, tasks, tally)
        else:
            _here(place, tasks, tally)
    if again := sum(outcome.state == "rewritten" for outcomes in tally.outcomes.values() for outcome in outcomes):
        warn(f"{place.root}: the source changed after {again} of the shards were finished; they were made again.")
    return tally.outcomes


def _here(place: Place, tasks: list[Task], tally: _Tally) -> None:
    """Writes one shard at a time on all cores, while another thread checks and flushes the shard before."""
    finishing: list[tuple[PackJob, Future[Outcome]]] = []

    def collect(leave: int) -> None:
        while len(finishing) > leave:
            job, finished = finishing.pop(0)
            tally.shard(job, finished.result(), samples_seen=finished.result().state != "kept")

    with ThreadPoolExecutor(1, "imgpack-finish") as pool:
        for job, number in tasks:
            finishing.append((job, pool.submit(make_shard(place, job, number, functools.partial(tally.sample, job)))))
            collect(leave=1)
        collect(leave=0)


def _on_ray(place: Place, jobs: list[PackJob], tasks: list[Task], tally: _Tally) -> None:
    with connected(str(jobs[0].options.ray)) as ray:
        # A task that asks for more CPUs than any node has would never start. The default is one thread a task,
        # since processes scale better than threads.
        most = max((int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]), default=0)
        threads = max(1, min(jobs[0].options.workers or 1, most))
        shared = {job.split: ray.put(job) for job in jobs}
        sources = [job.view.source for job in jobs]
        sources += [blobs.source for job in jobs for blobs in job.view.fields.blobs.values()]
        paths = sorted({source.path for source in sources if os.path.exists(source.path)})
        calls = [(place, shared[job.split], number, threads, paths) for job, number in tasks]
        with contextlib.closing(on_cluster(ray, _make_on_worker, calls, threads, place.root)) as outcomes:
            for at, outcome in outcomes:
                tally.shard(tasks[at][0], outcome, samples_seen=False)


def _make_on_worker(place: Place, job: PackJob, number: int, threads: int, paths: list[str]) -> Outcome:
    unseen = [path for path in paths if not os.path.exists(path)]
    if place.size(RUN) is None:
        unseen.append(place.root)
    if unseen:
        raise ImgpackError(f"{unseen[0]}: node {os.uname().nodename} cannot see it. Use shared storage or a URL.")
    job.options = dataclasses.replace(job.options, workers=threads)
    return make_shard(place, job, number, lambda fate: None)()
