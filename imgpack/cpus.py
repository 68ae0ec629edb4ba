"""How many CPUs this process may use."""

import math
import os
from pathlib import Path

_LOCAL_SIZES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")
_CGROUPS = Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    """The affinity mask, capped by any cgroup quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = cgroup_settings("cpu.max", ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
    return max(1, min([allowed, *(math.ceil(quota / period) for quota, period in quotas)]))


def cpus_per_rank() -> int:
    """This rank's share of the CPUs that the ranks on this machine have in common."""
    ranks = next((int(os.environ[name]) for name in _LOCAL_SIZES if os.environ.get(name, "").isdigit()), 1)
    usable = usable_cpus()
    if ranks > 1 and _bound_apart_from_launcher():
        return usable
    return max(1, usable // max(ranks, 1))


def _bound_apart_from_launcher() -> bool:
    try:
        return os.sched_getaffinity(0) < os.sched_getaffinity(os.getppid())
    except (AttributeError, OSError):
        return False


def system_file(path: str | Path) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def cgroup_settings(name: str, version_1_names: list[str]) -> list[list[int]]:
    """The numbers of a limit, for each group that sets it, from this process's own group up."""
    own = Path(next((line[4:] for line in system_file("/proc/self/cgroup").split() if line.startswith("0::/")), ""))
    texts = [system_file(_CGROUPS / group / name) for group in (own, *own.parents)]
    texts.append(" ".join(system_file(_CGROUPS / each) for each in version_1_names))
    return [list(map(int, words)) for words in map(str.split, texts) if words and words[0].isdigit()]
