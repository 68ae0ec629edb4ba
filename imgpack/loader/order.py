"""Which sample stands at each position of an epoch. All follows from the seed."""

from typing import Any

import numpy as np

from imgpack import hashing
from imgpack.dataset import View
from imgpack.dataset.joined import JoinedSource
from imgpack.dataset.stream import Stream
from imgpack.errors import OptionError, warn
from imgpack.fields import Labels

ORDER = 0  # numbers the order's own sequence of random numbers
BLOCK = 32  # neighbours on disk that a block shuffle keeps together
_SIDE_BY_SIDE = 768  # blocks read side by side, which is enough to mix the classes of a sorted dataset


def epoch_order(view: View, seed: int, epoch: int, shuffle: bool | str, weights: np.ndarray | None) -> np.ndarray:
    """`weights` are those that `checked_weights` gives."""
    key = hashing.derive(seed, epoch, ORDER)
    if weights is not None:
        return block_mixture(view, weights, seed, epoch) if shuffle == "block" else weighted_order(weights, key)
    if shuffle == "block":
        return block_order(view, key)
    return hashing.permutation(key, len(view)) if shuffle else np.arange(len(view))


def block_order(view: View, key: int) -> np.ndarray:
    """Runs of neighbours on disk, in random order and with new boundaries each epoch."""
    count = len(view)
    stored = view.disk_order()
    # Where neighbours tend to share a class, many blocks are read side by side, a sample from each in turn.
    strands = 1 if _is_mixed(view.labels, stored) else _SIDE_BY_SIDE
    block = BLOCK if strands == 1 else min(max(count // (8 * strands), 1), BLOCK)
    shift = key % block
    firsts = np.argsort(hashing.permutation(key, (count - 1 + shift) // block + 1)) * block - shift  # by turn
    order = np.empty(count, np.int64)
    filled = 0
    for start in range(0, len(firsts), _SIDE_BY_SIDE):
        places = firsts[start : start + _SIDE_BY_SIDE, None] + np.arange(block)
        places = (places if strands == 1 else places.T).reshape(-1)
        places = places[(places >= 0) & (places < count)]
        order[filled : filled + len(places)] = stored[places]
        filled += len(places)
    return order


def block_mixture(view: View, weights: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """Each source goes through all its samples again and again, in a new block order each time, from epoch 0 on."""
    assert isinstance(view.source, JoinedSource)
    owners = view.source.owners(view.rows())
    drawn = []
    turns = []
    for source, quota in enumerate(quotas_of(weights, len(view))):
        if quota:
            members = np.flatnonzero(owners == source)
            own = view.subset(members)
            first, start = divmod(epoch * quota, len(members))
            passes = range(first, first + -(-(start + quota) // len(members)))
            orders = [block_order(own, hashing.derive(seed, number, ORDER, source)) for number in passes]
            drawn.append(members[np.concatenate(orders)[start : start + quota]])
            jitter = hashing.uniform(hashing.derive(seed, epoch, ORDER, source, -1), np.arange(quota))
            turns.append((np.arange(quota) + jitter) / quota)  # so that every batch has about each source's share
    return np.concatenate(drawn)[np.argsort(np.concatenate(turns), kind="stable")]


def _source_counts(view: View) -> list[int]:
    if not isinstance(view.source, JoinedSource):
        return [len(view)]
    return np.bincount(view.source.owners(view.rows()), minlength=len(view.source.parts)).tolist()


def _source_weights(weights: Any, counts: list[int], why: str) -> np.ndarray:
    """`counts` has each source's samples. `why` names what rules out other kinds of weights."""
    values = np.array([] if isinstance(weights, str) else weights, np.float64)
    if len(counts) < 2 or values.shape != (len(counts),):
        sources = f"{len(counts)} numbers" if len(counts) > 1 else "as imgpack.open([a, b]) joins them"
        remedy = "Other weights draw samples at random from the whole table, as shuffle=True does without streaming"
        raise OptionError(f"With {why}, weights must be one for each source: {sources}. {remedy}.")
    if not np.isfinite(values).all() or values.min() < 0 or not values[np.array(counts) > 0].any():
        raise OptionError(f"weights is {weights!r}; expected none negative, and not all zero.")
    values = np.where(np.array(counts) > 0, values, 0)
    if unheard := np.flatnonzero((values > 0) & (np.array(quotas_of(values, sum(counts))) == 0)).tolist():
        cause = f"weights[{unheard[0]}] is less than one sample of an epoch of {sum(counts):,}"
        warn(f"{cause}, so that source never gives any. Raise that weight.")
    return values


def quotas_of(weights: np.ndarray, count: int) -> list[int]:
    """Each source's share of an epoch of `count` samples."""
    running = weights.cumsum()
    return np.diff(np.round(running / running[-1] * count).astype(np.int64), prepend=0).tolist()


def _is_mixed(labels: Labels, stored: np.ndarray) -> bool:
    """Whether neighbours on disk share a label hardly more often than by chance."""
    if not labels.is_single_value or len(stored) < 2:
        return True
    counts = np.unique(labels.values, return_counts=True)[1]
    values = labels.values[stored]
    by_chance = (counts * (counts - 1)).sum() / len(values) / (len(values) - 1)
    return bool(np.mean(values[1:] == values[:-1]) < by_chance + 0.02)  # under one more pair in a block


def checked_weights(view: View, stream: Stream | None, weights: Any, shuffle: bool | str) -> np.ndarray:
    if stream is not None:
        return _source_weights(weights, stream.source_counts, "a stream")
    if shuffle == "block":
        return _source_weights(weights, _source_counts(view), 'shuffle="block"')
    return sample_weights(view, weights)


def sample_weights(view: View, weights: Any) -> np.ndarray:
    if isinstance(weights, str):
        if weights == "balanced" and (memberships := view.memberships()):
            return _repeat_factors(len(view), *memberships)
        labels = view.labels.class_numbers
        if weights != "balanced" or labels is None:
            raise OptionError(f'weights is {weights!r}; expected one number per sample, or "balanced" with classes.')
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return 1 / counts[classes]
    values = np.array(weights, np.float64)
    source = view.source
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
