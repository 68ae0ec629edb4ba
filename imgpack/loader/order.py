"""Which sample stands at each position of an epoch: a function of the seed and the epoch alone."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpack import hashing
from imgpack.dataset import Dataset
from imgpack.errors import OptionError

BLOCK = 32  # neighbours on disk that a block shuffle keeps together
_LANES = 768


def block_order(dataset: Dataset, key: int) -> np.ndarray:
    """Runs of neighbours on disk, in random order and with new boundaries each epoch."""
    count = len(dataset)
    stored = dataset._source.disk_order(dataset._rows(np.arange(count)))
    # Where neighbours tend to share a class, many blocks are read side by side, a sample from each in turn.
    lanes = 1 if _is_mixed(dataset.labels, stored) else _LANES
    block = BLOCK if lanes == 1 else min(max(count // (8 * lanes), 1), BLOCK)
    blocks, within = np.divmod(np.arange(count) + key % block, block)
    turn = hashing.permutation(key, int(blocks[-1]) + 1)[blocks]
    return stored[np.lexsort((turn, within, turn // lanes))]


def _is_mixed(labels: np.ndarray | None, stored: np.ndarray) -> bool:
    if labels is None or labels.ndim > 1 or len(labels) < 2:
        return True
    counts = np.unique(labels, return_counts=True)[1]
    by_chance = (counts * (counts - 1)).sum() / len(labels) / (len(labels) - 1)
    return bool(np.mean(labels[stored[1:]] == labels[stored[:-1]]) < by_chance + 0.02)


def sample_weights(dataset: Dataset, weights: Any) -> np.ndarray:
    if isinstance(weights, str):
        labels = dataset.labels
        if weights != "balanced" or labels is None or labels.dtype.kind != "i":
            raise OptionError(f'weights is {weights!r}; expected one number per sample, or "balanced" with classes.')
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return 1 / counts[classes]
    values = np.array(weights, np.float64)
    if values.shape != (len(dataset),) or not np.isfinite(values).all() or values.min() < 0 or values.sum() == 0:
        raise OptionError(f"weights must be {len(dataset)} numbers, one per sample, none negative and not all zero.")
    return values


def weighted_order(weights: np.ndarray, key: int) -> np.ndarray:
    """As many draws as there are samples, with replacement."""
    running = weights.cumsum()
    return np.searchsorted(running / running[-1], hashing.uniform(key, np.arange(len(weights))), side="right")


def sampler_order(dataset: Dataset, sampler: Any, key: int, epoch: int) -> np.ndarray:
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epoch)
    with _seeded(sampler, key):
        drawn = list(sampler)
    if len(drawn) != len(sampler) or np.ndim(drawn[0]):
        raise OptionError(f"The sampler must give len(sampler) = {len(sampler)} sample numbers, one at a time.")
    return dataset._checked(np.array(drawn))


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
