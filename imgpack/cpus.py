"""How many CPUs this process may use, and which other ranks were started with it."""

import math
import os
import sys
from pathlib import Path
from typing import NamedTuple

_LOCAL_SIZES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
# What launchers call the rank and the number of ranks. Slurm comes last, since the others may run inside its tasks.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # a batch script has SLURM_NTASKS too, though it is one process
)
_RANKS_ALONE = ("PMIX_RANK", "PALS_RANKID", "PMI_RANK", "SLURM_PROCID")  # used if no world size is set
_CGROUPS = Path("/sys/fs/cgroup")


class Launch(NamedTuple):
    evidence: str
    rank_name: str  # the environment variable that holds the rank


def usable_cpus() -> int:
    """The affinity mask, capped by any cgroup quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = cgroup_settings("cpu.max", ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
    return max(1, min([allowed, *(math.ceil(quota / period) for quota, period in quotas)]))


def cpus_per_rank() -> int:
    """This rank's share of the CPUs that the ranks on this machine have in common."""
    ranks = _local_ranks()
    usable = usable_cpus()
    if ranks > 1 and _bound_apart_from_launcher():
        return usable
    return max(1, usable // max(ranks, 1))


def group_rank() -> tuple[int, int] | None:
    """The rank and the world size of torch's process group, if there is one."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def launched_ranks() -> Launch | None:
    """The evidence in the environment that a launcher started several ranks, or None if there is none."""
    for rank_name, size_name in _LAUNCHERS:
        if size := _number(size_name):
            is_shell = size_name.startswith("SLURM") and "SLURM_PTY_PORT" in os.environ  # from srun --pty
            return Launch(f"{size_name} is {size}", rank_name) if size > 1 and not is_shell else None
    return next((Launch(f"{name} is {_number(name)}", name) for name in _RANKS_ALONE if _number(name)), None)


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _local_ranks() -> int:
    """The number of ranks on this machine.

    Lightning and torch's `spawn` set no variable for it, but they start no more ranks on a machine than it has GPUs.
    """
    slurms = ["SLURM_NTASKS_PER_NODE"] if launched_ranks() else []  # a batch script has it too, and all the CPUs
    for name in (*_LOCAL_SIZES, *slurms):
        if _number(name):
            return _number(name)
    _, world_size = group_rank() or (0, 1)
    return min(world_size, sys.modules["torch"].cuda.device_count() or world_size) if world_size > 1 else 1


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
    """A limit's numbers from each cgroup that sets it, starting with this process's own and going up."""
    texts = [system_file(group / name) for group in _own_groups()]
    texts.append(" ".join(system_file(_CGROUPS / each) for each in version_1_names))
    return [list(map(int, words)) for words in map(str.split, texts) if words and words[0].isdigit()]


def quota_seconds() -> float:
    """The CPU time used so far by all the processes that share this one's quota."""
    for group in _own_groups():
        if system_file(group / "cpu.max")[:1].isdigit():
            counters = dict(map(str.split, system_file(group / "cpu.stat").splitlines()))
            return int(counters.get("usage_usec", 0)) / 1e6
    return int(system_file(_CGROUPS / "cpuacct/cpuacct.usage") or 0) / 1e9


def _own_groups() -> list[Path]:
    own = Path(next((line[4:] for line in system_file("/proc/self/cgroup").split() if line.startswith("0::/")), ""))
    return [_CGROUPS / group for group in (own, *own.parents)]
