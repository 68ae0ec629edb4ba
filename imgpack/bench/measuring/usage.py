"""What our processes use, and how much of the CPUs other work takes meanwhile."""

import contextlib
import os
import time

import psutil

from imgpack.cpus import quota_seconds, usable_cpus


def own_usage() -> tuple[float, int]:
    """CPU seconds, and bytes fetched from storage, of this process and all below it."""
    cpu = 0.0
    read = 0
    own = psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with contextlib.suppress(psutil.Error, AttributeError):  # it has ended, or the system does not count reads
            cpu += sum(process.cpu_times()[:4])
            read += process.io_counters().read_bytes
    return cpu, read


class OtherWork:
    """Measures the CPU use of everything but this process, its descendants and its parent. Steal time counts too."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._before = self._seconds()

    def cores(self) -> float:
        """The mean cores used so far. Under a quota, work outside it counts only once the spare CPUs are full."""
        elapsed = time.monotonic() - self._started
        on_cpus, in_quota = ((now - then) / elapsed for now, then in zip(self._seconds(), self._before, strict=True))
        spare = len(_times_of_our_cpus()) - usable_cpus()
        return max(on_cpus - spare, in_quota if spare > 0 else 0, 0)

    @staticmethod
    def _seconds() -> tuple[float, float]:
        busy = sum(cpu.user + cpu.nice + cpu.system + getattr(cpu, "steal", 0) for cpu in _times_of_our_cpus())
        ours = own_usage()[0] + sum(psutil.Process(os.getppid()).cpu_times()[:2])
        return busy - ours, quota_seconds() - ours


def _times_of_our_cpus() -> list:
    times = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    return [times[number] for number in allowed] if max(allowed) < len(times) else times  # a container may renumber
