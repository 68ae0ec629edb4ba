"""Which sample stands at each position of an epoch. All follows from the seed."""

from typing import Any

import numpy as np

from imgpack import hashing
from imgpack.dataset import View
from imgpack.dataset.joined import JoinedSource
from imgpack.errors import OptionError
from imgpack.fields import Labels

STREAM = 0  # of random numbers
BLOCK = 32  # neighbours on disk that a block shuffle keeps together
_SIDE_BY_SIDE = 768  # blocks read side by side, which is enough to mix the classes of a sorted dataset


def epoch_order(view: View, seed: int, epoch: int, shuffle: bool | str, weights: np.ndarray | None) -> np.ndarray:
    """`weights` are those that `sample_weights` gives."""
    key = hashing.derive(seed, epoch, STREAM)
    if weights is not None:
        return weighted_order(weights, key)
    if shuffle == "block":
        return block_order(view, key)
    return hashing.permutation(key, len(view)) if shuffle else np.arange(len(view))


def block_order(view: View, key: int) -> np.ndarray:
    """Runs of neighbours on disk, in random order and with new boundaries each epoch."""
    count = len(view)
    stored = view.disk_order()
    # Where neighbours tend to share a class, many blocks are read side by side, a sample from each in turn.
    lanes = 1 if _is_mixed(view.labels, stored) else _SIDE_BY_SIDE
    block = BLOCK if lanes == 1 else min(max(count // (8 * lanes), 1), BLOCK)
    shift = key % block
    firsts = np.argsort(hashing.permutation(key, (count - 1 + shift) // block + 1)) * block - shift  # by turn
    order, filled = np.empty(count, np.int64), 0
    for start in range(0, len(firsts), _SIDE_BY_SIDE):
        places = firsts[start : start + _SIDE_BY_SIDE, None] + np.arange(block)
        places = (places if lanes == 1 else places.T).reshape(-1)
        places = places[(places >= 0) & (places < count)]
        order[filled : filled + len(places)] = stored[places]
        filled += len(places)
    return order


def _is_mixed(labels: Labels, stored: np.ndarray) -> bool:
    """Whether neighbours on disk share a label hardly more often than by chance."""
    if not labels.is_single_value or len(stored) < 2:
        return True
    counts = np.unique(labels.values, return_counts=True)[1]
    values = labels.values[stored]
    by_chance = (counts * (counts - 1)).sum() / len(values) / (len(values) - 1)
    return bool(np.mean(values[1:] == values[:-1]) < by_chance + 0.02)  # under one more pair in a block


def sample_weights(view: View, weights: Any) -> np.ndarray:
    if isinstance(weights, str):
        if weights == "balanced" and (memberships := view.memberships()):
            return _repeat_factors(len(view), *memberships)
        labels = view.labels.class_numbers
        if weights != "balanced" or labels is None:
            raise OptionError(f'weights is {weights!r}; expected one number per sample, or "balanced" with classes.')
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return 1 / counts[classes]
    values, source = np.array(weights, np.float64), view.source
    sources = len(source.parts) if isinstance(source, JoinedSource) else 0
    if isinstance(source, JoinedSource) and values.shape == (sources,) and len(view) != sources:
        owners = source.owners(view.rows())
        values = values[owners] / np.bincount(owners)[owners]  # each source's share of the draws, whatever its size
    if values.shape != (len(view),) or not np.isfinite(values).all() or values.min() < 0 or values.sum() == 0:
        shares = f" (or {sources}, one per source)" if sources else ""
        raise OptionError(
            f"weights must be {len(view)} numbers, one per sample{shares}, none negative and not all zero."
        )
    return values


def _repeat_factors(count: int, samples: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """LVIS's repeat-factor sampling (Gupta et al., 2019): an image counts as much as its rarest class.

    The threshold is the commonest class's frequency. LVIS's own, 0.001, changes nothing in a set of 1,000 images.
    """
    images_with = np.bincount(classes)
    factors = np.ones(count)
    np.maximum.at(factors, samples, np.sqrt(images_with.max(initial=0) / images_with[classes]))
    return factors


def weighted_order(weights: np.ndarray, key: int) -> np.ndarray:
    """As many draws as there are samples, with replacement."""
    running = weights.cumsum()
    return np.searchsorted(running / running[-1], hashing.uniform(key, np.arange(len(weights))), side="right")
