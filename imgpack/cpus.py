"""How many CPUs this process may use."""

import math
import os
from pathlib import Path


def usable_cpus() -> int:
    """The affinity mask, capped by any cgroup quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([allowed, *_cgroup_quotas()]))


def cpus_per_rank() -> int:
    """This rank's share of the CPUs that the ranks on this machine have in common."""
    ranks = next((int(os.environ[name]) for name in _LOCAL_SIZES if os.environ.get(name, "").isdigit()), 1)
    usable = usable_cpus()
    if ranks > 1 and _bound_apart_from_launcher():
        return usable
    return max(1, usable // max(ranks, 1))


_LOCAL_SIZES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def _bound_apart_from_launcher() -> bool:
    try:
        return os.sched_getaffinity(0) < os.sched_getaffinity(os.getppid())
    except (AttributeError, OSError):
        return False


def _cgroup_quotas(root: Path = Path("/sys/fs/cgroup")) -> list[int]:
    def words(*paths: Path) -> list[str]:
        try:
            return " ".join(path.read_text() for path in paths).split()
        except OSError:
            return []

    own = next((word[4:] for word in words(Path("/proc/self/cgroup")) if word.startswith("0::/")), "")
    limits = [words(root / folder / "cpu.max") for folder in (Path(own), *Path(own).parents)]
    limits.append(words(root / "cpu/cpu.cfs_quota_us", root / "cpu/cpu.cfs_period_us"))
    return [math.ceil(int(limit[0]) / int(limit[1])) for limit in limits if len(limit) == 2 and limit[0].isdigit()]
