"""This process's place among the ranks."""

import os
import sys

from imgpack.errors import OptionError, check_at_least


def resolve_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None:
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        if (launched := os.environ.get("WORLD_SIZE", "")).isdigit() and int(launched) > 1:
            raise OptionError(
                f"WORLD_SIZE is {launched}, but there is no process group, so every rank would read everything. "
                "Call torch.distributed.init_process_group first, or give rank and world_size."
            )
        return 0, 1
    if rank is None or world_size is None:
        raise OptionError("Give both rank and world_size, or neither.")
    check_at_least("rank", rank, 0)
    check_at_least("world_size", world_size, rank + 1)
    return rank, world_size
