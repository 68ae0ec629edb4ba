"""Which share of each epoch is this process's."""

import os
import sys

from imgpack.cpus import group_rank, launched_ranks
from imgpack.errors import OptionError, check_at_least, warn

_STOCK = "Give `dataset.to_torch(recipe)` to torch's own DataLoader, as docs/loader.md shows"


def resolve_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """This process's place among the ranks."""
    if rank is None and world_size is None:
        if found := group_rank():
            return found
        if (launched := os.environ.get("WORLD_SIZE", "")).isdigit() and int(launched) > 1:
            cause = f"WORLD_SIZE is {launched}, but there is no process group, so every rank would read everything"
            raise OptionError(f"{cause}. Call torch.distributed.init_process_group first, or give rank and world_size.")
        return 0, 1
    if rank is None or world_size is None:
        raise OptionError("Give both rank and world_size, or neither.")
    check_at_least("rank", rank, 0)
    check_at_least("world_size", world_size, rank + 1)
    return rank, world_size


def warn_of_misfit(world_size: int) -> None:
    """Warns if a loader that detected its own rank and `world_size` does not fit how the job was launched."""
    _, ranks = group_rank() or (0, 1)
    accelerate = sys.modules.get("accelerate.state")
    if group_rank() is None and world_size == 1 and (launch := launched_ranks()):
        # Only a warning, since the independent tasks of a sweep are started in the same way.
        cause = f"{launch.evidence}, but there is no torch process group, so every task reads every sample"
        remedy = f"Call init_process_group first, or give rank (from {launch.rank_name}) and world_size"
        warn(f"{cause}. {remedy}. If the tasks are independent, give rank=0, world_size=1.")
    elif ranks > world_size:
        cause = f"This Loader was made before the process group, so each of the {ranks} ranks reads every sample"
        warn(f"{cause}. Make it afterwards; or give rank=0, world_size=1 if that is meant.")
    elif ranks > 1 and accelerate and accelerate.is_initialized():
        cause = "Accelerate cannot prepare a Loader, so gather_for_metrics and prepared schedules would go wrong"
        warn(f"{cause}. {_STOCK}. If you use neither, give rank and world_size.")
