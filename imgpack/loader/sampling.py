"""Draws epochs from a user's sampler, so that every rank and every restart gets the same order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpack import hashing
from imgpack.dataset import View
from imgpack.errors import OptionError
from imgpack.loader.order import ORDER

_MOST_REPLAYED = 2000  # epochs; a longer jump is not a resumed run, so it is not replayed


class Sampling:
    def __init__(self, sampler: Any, view: View) -> None:
        self._sampler = sampler
        self._view = view
        self._latest: tuple[int, int] | None = None  # the epoch and the seed of `_order`
        self._order = np.arange(0)

    @property
    def may_remember(self) -> bool:
        """Whether its epochs may depend on those before, as when it shuffles a list of its own in place."""
        sampler = self._sampler
        is_torchs = type(sampler).__module__.startswith("torch.")
        return not (is_torchs or hasattr(sampler, "set_epoch") or isinstance(sampler, Sequence | np.ndarray))

    def order(self, epoch: int, seed: int) -> np.ndarray:
        if not self.may_remember:
            return self._draw(epoch, seed)
        if self._latest != (epoch, seed):
            skipped = range(self._latest[0] + 1 if self._latest else 0, epoch)
            for each in (*(skipped if len(skipped) <= _MOST_REPLAYED else ()), epoch):
                self._order = self._draw(each, seed)
            self._latest = epoch, seed
        return self._order

    def _draw(self, epoch: int, seed: int) -> np.ndarray:
        sampler = self._sampler
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)
        with hashing.seeded(hashing.derive(seed, epoch, ORDER), getattr(sampler, "generator", None)):
            drawn = list(sampler)
        if len(drawn) != len(sampler) or np.ndim(drawn[0]):
            raise OptionError(f"The sampler must give len(sampler) = {len(sampler)} sample numbers, one at a time.")
        return self._view.checked(np.array(drawn))
