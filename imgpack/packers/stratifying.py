"""Stratifies samples that have any number of classes: images with objects, and multi-label rows.

It is iterative stratification (Sechidis et al., 2011): the class with the fewest samples left is dealt first, since the
common ones can make up for it later. A first round gives every split one sample of each class, while it has room.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from imgpack.kernels.ragged import ranges

_FREE = -1  # as a split
_NO_CLASS = 0  # as a class
_MOST_CANDIDATES = 64  # groups that are compared, to give a split its first of a class
_PHASES = 1024  # of the rounding, which differs from class to class so that it favours no split


def deal_by_classes(
    splits: np.ndarray, ranks: np.ndarray, memberships: tuple[np.ndarray, np.ndarray], shares: Sequence[float]
) -> None:
    """Chooses a split for each sample whose entry in `splits` is -1. The samples of a group share a random rank."""
    dealer = _Dealer(splits, ranks, memberships, np.array(shares))
    for label in dealer.scarcest_first():
        dealer.give_each_side_one(label)
    dealer.deal_the_rest(_NO_CLASS)  # nothing could make up for these later
    for label in dealer.scarcest_first():
        dealer.deal_the_rest(label)
    dealer.fill_empty_sides()
    is_free = splits == _FREE
    splits[is_free] = dealer.splits[dealer.group_of[is_free]]


class _Dealer:
    """Groups are numbered by their ranks. An *entry* says how many samples of one class one group has."""

    def __init__(
        self, splits: np.ndarray, ranks: np.ndarray, memberships: tuple[np.ndarray, np.ndarray], shares: np.ndarray
    ) -> None:
        self._shares = shares
        self._ranks, self.group_of, self._sizes = np.unique(ranks, return_inverse=True, return_counts=True)
        samples, labels = _with_a_class_for_none(len(splits), *memberships)
        classes = labels.max() + 1
        entries, self._counts = np.unique(self.group_of[samples] * classes + labels, return_counts=True)
        self._groups, self._labels = np.divmod(entries, classes)
        self._group_starts = np.searchsorted(self._groups, np.arange(len(self._ranks) + 1))
        self._free_groups = np.bincount(self._labels)  # by class
        self._by_class = np.split(np.argsort(self._labels, kind="stable"), self._free_groups.cumsum()[:-1])
        self._wanted = np.outer(shares, np.bincount(labels))  # samples, by split and class
        self._held = np.zeros_like(self._wanted)
        self._room = np.diff(np.round(shares.cumsum() / shares.sum() * len(splits)), prepend=0)
        self.splits = np.full(len(self._ranks), _FREE)

        settled = self.splits.copy()
        np.maximum.at(settled, self.group_of, splits)
        self._is_settled = settled != _FREE
        self._give(np.flatnonzero(self._is_settled), settled[self._is_settled])

    def scarcest_first(self) -> Iterator[int]:
        """Each class once, if it still has free groups when its turn comes."""
        delays = np.zeros(len(self._free_groups))
        for _ in range(len(delays)):
            label = int((self._free_groups + delays).argmin())
            delays[label] = np.inf
            if self._free_groups[label]:
                yield label

    def give_each_side_one(self, label: int) -> None:
        """Gives one group of this class to each split that has none, starting with train."""
        for split in np.flatnonzero((self._held[:, label] == 0) & (self._room > 0)).tolist():
            groups = self._groups[self._free_entries(label)]
            groups = groups[self._sizes[groups] < 2 * self._room[split]][:_MOST_CANDIDATES]
            if len(groups):
                self._give(groups[[self._merits(groups, split).argmax()]], np.array([split]))

    def deal_the_rest(self, label: int) -> None:
        if len(entries := self._free_entries(label)) == 0:
            return
        groups = self._groups[entries]
        counts = self._counts[entries]
        lacking = np.maximum(self._wanted[:, label] - self._held[:, label], 0)
        quotas = self._within_room(lacking / lacking.sum() * self._sizes[groups].sum())
        phase = (self._ranks[groups[0]] % _PHASES + 0.5) / _PHASES if counts.max() == 1 else 0.5
        places = (counts.cumsum() - phase * counts) / counts.sum()
        self._give(groups, np.searchsorted(quotas.cumsum()[:-1] / quotas.sum(), places))

    def fill_empty_sides(self) -> None:
        """A few large groups may leave a split empty. That split takes the smallest group that another can spare."""
        if self._sizes.max() == 1:
            return
        for split in range(len(self._shares)):
            groups_on = np.bincount(self.splits, minlength=len(self._shares))
            spare = np.flatnonzero((groups_on[self.splits] > 1) & ~self._is_settled)
            if groups_on[split] == 0 and len(spare):
                self.splits[spare[self._sizes[spare].argmin()]] = split

    def _merits(self, groups: np.ndarray, split: int) -> np.ndarray:
        """Scores giving each group to this split, by the classes that have barely enough free groups to go round.

        A group gains by bringing such a class, and loses by taking it away from the splits that still need it.
        """
        entries, owners = self._entries_of(groups)
        labels = self._labels[entries]
        is_lacking = self._held[:, labels] == 0
        spare = self._free_groups[labels] - is_lacking.sum(axis=0)
        effects = np.where(is_lacking[split], 1, -1 * is_lacking.any(axis=0))
        return np.bincount(owners, effects * np.select([spare <= 0, spare <= 2], [8, 1], 0))

    def _within_room(self, quotas: np.ndarray) -> np.ndarray:
        """What does not fit a split goes to the others, so that the splits' sizes come out right."""
        room = np.maximum(self._room, 0)
        fitting = np.minimum(quotas, room)
        left = room - fitting
        return fitting + left * (quotas - fitting).sum() / max(left.sum(), 1e-9)

    def _free_entries(self, label: int) -> np.ndarray:
        entries = self._by_class[label]
        return entries[self.splits[self._groups[entries]] == _FREE]

    def _entries_of(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The entries of these groups, and for each entry its group's index in `groups`."""
        starts = self._group_starts[groups]
        lengths = self._group_starts[groups + 1] - starts
        return ranges(starts, lengths), np.arange(len(groups)).repeat(lengths)

    def _give(self, groups: np.ndarray, splits: np.ndarray) -> None:
        entries, owners = self._entries_of(groups)
        self.splits[groups] = splits
        self._room -= np.bincount(splits, self._sizes[groups], len(self._room))
        np.add.at(self._held, (splits[owners], self._labels[entries]), self._counts[entries])
        np.subtract.at(self._free_groups, self._labels[entries], 1)


def _with_a_class_for_none(count: int, samples: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Samples that have no class are stratified too. The classes that are used are numbered anew, from 1."""
    without = np.flatnonzero(np.bincount(samples, minlength=count) == 0)
    numbers = (np.bincount(labels) > 0).cumsum()
    return np.concatenate([samples, without]), np.concatenate([numbers[labels], np.full_like(without, _NO_CLASS)])
