"""Notices when a peek on one rank has put it an epoch ahead of the others.

A rank cannot tell alone: its peek looks just like an epoch that all ranks left early. So ranks leave notes in the
process group's key-value store. The notes are counters, which are read without waiting, so no rank waits for another.

A rank that takes n batches of an epoch notes "took n". If its passes just before that were much shorter, it also notes
"skipped n" for their epochs. Ranks that leave their passes together never have both notes for one epoch.
"""

import contextlib
import itertools
import os
import sys
from collections.abc import Sequence
from typing import Any

from imgpack.cpus import group_rank
from imgpack.errors import warn
from imgpack.loader.passes import Iteration

LONG_PASS = 64  # batches; longer passes and whole epochs count as this many, so that the warning comes early

_has_parents_group = False


def _after_fork() -> None:
    """A fork shares its parent's connection to the store, and must leave it alone."""
    global _has_parents_group
    _has_parents_group = group_rank() is not None


os.register_at_fork(after_in_child=_after_fork)


def group_store() -> Any:
    """The key-value store of torch's process group, if this process is in a group with other ranks."""
    _, ranks = group_rank() or (0, 1)
    if ranks == 1 or _has_parents_group:
        return None
    group = sys.modules["torch.distributed"].group.WORLD
    return group.get_group_store() if hasattr(group, "get_group_store") else None


def _length(each: Iteration) -> int:
    return LONG_PASS if each.is_finished else min(each.batches, LONG_PASS)


class DriftWatch:
    def __init__(self) -> None:
        self._name = ""  # the same for this loader on every rank
        self._noted_epoch = -1  # an epoch that is run again gets no notes, since they would clash with its first ones
        self._has_warned = False

    def note(self, passes: Sequence[Iteration], signature: str) -> None:
        """The last of these passes is long, or has ended. `signature` tells most loaders apart."""
        if passes[-1].epoch <= self._noted_epoch or _length(passes[-1]) < 2 or self._has_warned:
            return
        if (store := group_store()) is None:
            return
        self._noted_epoch = passes[-1].epoch
        with contextlib.suppress(RuntimeError):  # the store ends with rank 0, which may be done already
            self._name = self._name or self._new_name(store, signature)
            self._has_warned = self._has_drifted(store, passes)
        if self._has_warned:
            warn(
                "The ranks are in different epochs, so some samples are missed and others repeated: one rank began a "
                "pass that the others did not, as `if rank == 0: next(iter(loader))` does. Call "
                "loader.set_epoch(epoch) on every rank right before each epoch's loop, or peek on every rank."
            )

    def compare_stream(self, path: str, fingerprint: str) -> None:
        """Call this after `note`.

        Each rank divides the epoch by itself, so all ranks must have found the same pieces.
        """
        if not self._name or self._has_warned or (store := group_store()) is None:
            return
        with contextlib.suppress(RuntimeError):
            self._has_warned = store.compare_set(f"{self._name}/stream", "", fingerprint) != fingerprint.encode()
        if self._has_warned:
            warn(
                f"{path}: the ranks have found different shards or indexes, so some samples are missed and others "
                "repeated. Give them all the same URL, and the same index_dir, which every node can read."
            )

    def _new_name(self, store: Any, signature: str) -> str:
        """Loaders with one signature are numbered as they come."""
        rank, _ = group_rank() or (0, 1)
        number = store.add(f"imgpack/{signature}/loaders of {rank}", 1)
        return f"imgpack/{signature}/{number}"

    def _has_drifted(self, store: Any, passes: Sequence[Iteration]) -> bool:
        *earlier, latest = passes
        length = _length(latest)

        def clashes(epoch: int, own: str, others: str) -> bool:
            """Of two ranks that do this at once, at least one sees the other's note."""
            store.add(f"{self._name}/{epoch}/{own} {length}", 1)
            return store.add(f"{self._name}/{epoch}/{others} {length}", 0) > 0

        skipped = itertools.takewhile(lambda each: 2 * _length(each) <= length, reversed(earlier))
        found = [clashes(latest.epoch, "took", "skipped"), *(clashes(x.epoch, "skipped", "took") for x in skipped)]
        return store.add(f"{self._name}/drifted", int(any(found))) > 0  # so that every rank comes to warn
