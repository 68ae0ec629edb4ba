"""`--split`: a seeded, stratified split by a hash of each key. Samples that are already packed keep their split."""

import hashlib
import itertools
from collections.abc import Sequence

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.index import decode_key, encode_key
from imgpack.dataset.manifest import SPLIT_NAMES
from imgpack.errors import counted, warn
from imgpack.options import PackOptions
from imgpack.packers.grouping import group_names, warn_of_divided_groups
from imgpack.packers.stratifying import deal_by_classes
from imgpack.readers.pack import read_index, read_manifests
from imgpack.storage import Place


def split_view(view: View, options: PackOptions, settled: dict[str, str]) -> dict[str, View]:
    """Divide each class by the shares. Keys in `settled` keep their split, and the rest fill up the shares."""
    shares = list(map(float, options.split or ()))
    seed = options.seed
    names = SPLIT_NAMES[: len(shares)]
    keys = view.keys()
    classes = view.labels.class_numbers
    known = {key: names.index(split) for key, split in settled.items() if split in names}
    splits = np.array([known.get(key, -1) for key in keys])
    strata = np.zeros(len(keys), np.int64) if classes is None else classes
    groups = None
    if names_of_groups := group_names(view, options):
        warn_of_divided_groups(view, names_of_groups, settled)
        groups = _ranks(names_of_groups, seed)  # a random number for each group
    memberships = view.memberships()
    if options.group_duplicates and not memberships:
        # Most of these groups are single samples. `_deal_groups` would be slow, and give small classes to train alone.
        memberships = np.arange(len(keys)), np.unique(strata, return_inverse=True)[1]
    if memberships:
        deal_by_classes(splits, _ranks(keys, seed) if groups is None else groups, memberships, shares)
    elif groups is None:
        _deal_samples(splits, strata, _ranks(keys, seed), shares)
    else:
        _deal_groups(splits, strata, groups, shares)
    parts = {name: view.subset(np.flatnonzero(splits == split)) for split, name in enumerate(names)}
    for name in names[1:]:
        parts[name] = parts[name].alone()  # counted once, with train
    return parts


def _ranks(names: list[str], seed: int) -> np.ndarray:
    digests = (hashlib.blake2b(encode_key(name), digest_size=7, key=b"%d" % seed).digest() for name in names)
    return np.array([int.from_bytes(digest, "big") for digest in digests])


def _deal_samples(splits: np.ndarray, strata: np.ndarray, ranks: np.ndarray, shares: Sequence[float]) -> None:
    """Chooses a split for each sample whose entry in `splits` is -1."""
    order = np.lexsort((ranks, strata))
    owed = np.zeros(len(shares))  # rounding carries over, so that many small classes still give the right totals
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        free = members[splits[members] < 0]
        owed += np.multiply(shares, len(members)) - np.bincount(splits[members] + 1, minlength=len(shares) + 1)[1:]
        picks = []
        for _ in free:
            picks.append(int(owed.argmax()))
            owed[picks[-1]] -= 1
        splits[free] = sorted(picks)


def _deal_groups(splits: np.ndarray, strata: np.ndarray, ranks: np.ndarray, shares: Sequence[float]) -> None:
    """Samples of one rank are a group. Each goes to the split that is furthest behind with its classes."""
    _, strata, totals = np.unique(strata, return_inverse=True, return_counts=True)
    filled = np.zeros((len(shares), len(totals)))
    order = np.argsort(ranks, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(ranks[order])) + 1)
    for members in sorted(groups, key=lambda members: splits[members].max() < 0):  # those with a split come first
        classes, counts = np.unique(strata[members], return_counts=True)
        if (split := splits[members].max()) < 0:
            halfway = (filled[:, classes] + counts / 2) / totals[classes] @ counts
            is_empty = ~filled.any(axis=1)
            split = is_empty.argmax() if is_empty.any() else (halfway / shares).argmin()
        filled[split, classes] += counts
        splits[members[splits[members] < 0]] = split


def warn_of_shared_files(place: Place) -> None:
    """Warns if two splits hold identical files, going by the source sizes and checksums in their indexes."""
    indexes = {split: read_index(place.under(split), each) for split, each in read_manifests(place).items()}
    marks = {
        split: index["source_size"].to_numpy() << 32 | index["source_crc"].to_numpy()
        for split, index in indexes.items()
    }
    for first, second in itertools.combinations(indexes, 2):
        shared, *rows = np.intersect1d(marks[first], marks[second], return_indices=True)
        if len(shared):
            keys = [
                decode_key(indexes[split]["key"][at[0]].as_py())
                for split, at in zip((first, second), rows, strict=True)
            ]
            cause = f"{counted(len(shared), 'file')} of {second} also in {first}, such as {keys[1]!r} = {keys[0]!r}"
            remedy = "`imgpack info` lists them. Remove them with `imgpack edit --drop`, or use --group-duplicates."
            warn(f"{place.root}: identical images in two splits flatter the scores: {cause}. {remedy}")
