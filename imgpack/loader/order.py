"""Which sample stands at each position of an epoch. All follows from the seed."""

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpack import hashing
from imgpack.dataset import View
from imgpack.errors import OptionError, check_at_least
from imgpack.fields import Labels

BLOCK = 32  # neighbours on disk that a block shuffle keeps together
_SIDE_BY_SIDE = 768  # blocks read side by side, which is enough to mix the classes of a sorted dataset


def block_order(view: View, key: int) -> np.ndarray:
    """Runs of neighbours on disk, in random order and with new boundaries each epoch."""
    count = len(view)
    stored = view.disk_order()
    # Where neighbours tend to share a class, many blocks are read side by side, a sample from each in turn.
    lanes = 1 if _is_mixed(view.labels, stored) else _SIDE_BY_SIDE
    block = BLOCK if lanes == 1 else min(max(count // (8 * lanes), 1), BLOCK)
    blocks, within = np.divmod(np.arange(count) + key % block, block)
    turn = hashing.permutation(key, int(blocks[-1]) + 1)[blocks]
    return stored[np.lexsort((turn, within, turn // lanes))]


def _is_mixed(labels: Labels, stored: np.ndarray) -> bool:
    """Whether neighbours on disk share a label hardly more often than by chance."""
    if not labels.is_single_value or len(stored) < 2:
        return True
    values = labels.values[stored]
    counts = np.unique(values, return_counts=True)[1]
    by_chance = (counts * (counts - 1)).sum() / len(values) / (len(values) - 1)
    return bool(np.mean(values[1:] == values[:-1]) < by_chance + 0.02)  # under one more pair in a block


def sample_weights(view: View, weights: Any) -> np.ndarray:
    if isinstance(weights, str):
        labels = view.labels.class_numbers
        if weights != "balanced" or labels is None:
            raise OptionError(f'weights is {weights!r}; expected one number per sample, or "balanced" with classes.')
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return 1 / counts[classes]
    values = np.array(weights, np.float64)
    if values.shape != (len(view),) or not np.isfinite(values).all() or values.min() < 0 or values.sum() == 0:
        raise OptionError(f"weights must be {len(view)} numbers, one per sample, none negative and not all zero.")
    return values


def weighted_order(weights: np.ndarray, key: int) -> np.ndarray:
    """As many draws as there are samples, with replacement."""
    running = weights.cumsum()
    return np.searchsorted(running / running[-1], hashing.uniform(key, np.arange(len(weights))), side="right")


def sampler_order(view: View, sampler: Any, key: int, epoch: int) -> np.ndarray:
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epoch)
    with _seeded(sampler, key):
        drawn = list(sampler)
    if len(drawn) != len(sampler) or np.ndim(drawn[0]):
        raise OptionError(f"The sampler must give len(sampler) = {len(sampler)} sample numbers, one at a time.")
    return view.checked(np.array(drawn))


@contextlib.contextmanager
def _seeded(sampler: Any, key: int) -> Iterator[None]:
    """Seed whatever a sampler may draw from, so that every rank and every restart gets the same order."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(key)
        np.random.seed(key % 2**32)
        if torch := sys.modules.get("torch"):
            own = getattr(sampler, "generator", None)
            for generator in (torch.default_generator, *([own] if isinstance(own, torch.Generator) else [])):
                restore.callback(generator.set_state, generator.get_state())
                generator.manual_seed(key)
        yield


def resolve_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """This process's place among the ranks."""
    if rank is None and world_size is None:
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        if (launched := os.environ.get("WORLD_SIZE", "")).isdigit() and int(launched) > 1:
            cause = f"WORLD_SIZE is {launched}, but there is no process group, so every rank would read everything"
            raise OptionError(f"{cause}. Call torch.distributed.init_process_group first, or give rank and world_size.")
        return 0, 1
    if rank is None or world_size is None:
        raise OptionError("Give both rank and world_size, or neither.")
    check_at_least("rank", rank, 0)
    check_at_least("world_size", world_size, rank + 1)
    return rank, world_size
