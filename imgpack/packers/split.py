"""`--split`: a seeded, stratified division by a hash of each key, which respects the sides already given."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from imgpack.dataset import Dataset
from imgpack.dataset.index import encode_key
from imgpack.dataset.manifest import SPLIT_NAMES


def split_dataset(
    dataset: Dataset, shares: Sequence[float], seed: int, settled: dict[str, str] | None = None
) -> dict[str, Dataset]:
    """Divide each class by `shares`. Keys in `settled` stay on the side it names; the rest fill up the shares."""
    names, labels = SPLIT_NAMES[: len(shares)], dataset.labels
    keys = dataset._source.keys(dataset._rows(np.arange(len(dataset))))
    known = {key: names.index(side) for key, side in (settled or {}).items() if side in names}
    sides = np.array([known.get(key, -1) for key in keys])
    ranks = [hashlib.blake2b(encode_key(key), digest_size=7, key=b"%d" % seed).digest() for key in keys]
    by_class = labels is not None and labels.dtype.kind == "i"
    strata = labels if labels is not None and by_class else np.zeros(len(keys), np.int64)
    order = np.lexsort((np.array([int.from_bytes(rank, "big") for rank in ranks]), strata))
    owed = np.zeros(len(shares))  # rounding carries over, so that many small classes still give the right totals
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        free = members[sides[members] < 0]
        owed += np.multiply(shares, len(members)) - np.bincount(sides[members] + 1, minlength=len(shares) + 1)[1:]
        picks = []
        for _ in free:
            picks.append(int(owed.argmax()))
            owed[picks[-1]] -= 1
        sides[free] = sorted(picks)
    parts = {name: dataset.subset(sides == side) for side, name in enumerate(names)}
    for name in names[1:]:
        parts[name]._rejected, parts[name]._skipped = [], Counter()  # counted once, with train
    return parts
