"""`--split`: a seeded, stratified division by a hash of each key, which respects the sides already given."""

import hashlib
from collections.abc import Sequence

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.index import encode_key
from imgpack.dataset.manifest import SPLIT_NAMES


def split_view(view: View, shares: Sequence[float], seed: int, settled: dict[str, str]) -> dict[str, View]:
    """Divide each class by `shares`. Keys in `settled` stay on the side it names; the rest fill up the shares."""
    names, keys, classes = SPLIT_NAMES[: len(shares)], view.keys(), view.labels.class_numbers
    known = {key: names.index(side) for key, side in settled.items() if side in names}
    sides = np.array([known.get(key, -1) for key in keys])
    ranks = [hashlib.blake2b(encode_key(key), digest_size=7, key=b"%d" % seed).digest() for key in keys]
    strata = np.zeros(len(keys), np.int64) if classes is None else classes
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
    parts = {name: view.subset(np.flatnonzero(sides == side)) for side, name in enumerate(names)}
    for name in names[1:]:
        parts[name] = parts[name].alone()  # counted once, with train
    return parts
