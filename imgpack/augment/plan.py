"""A recipe's steps draw their parameters for a whole batch and leave a plan: a list of primitive operations.

A recipe always gives the same kinds of operation in the same order, so DALI's graph is built once.
"""

import dataclasses
from abc import ABC, abstractmethod
from typing import cast

import numpy as np

from imgpack import hashing
from imgpack.augment import arguments
from imgpack.augment.ops import Blend, Erase, Op, Window
from imgpack.errors import OptionError
from imgpack.images.resize.windows import make_windows


@dataclasses.dataclass
class Plan:
    ops: list[Op]  # on uint8 images; the first is always a window, which says what to decode
    finishing: list[Op]  # on the batch, once it has its final type

    @property
    def first_window(self) -> Window:
        return cast(Window, self.ops[0])

    @property
    def sizes(self) -> np.ndarray:
        return self.ops[-1].sizes


class UnfitImage(Exception):
    def __init__(self, sample: int, cause: str) -> None:
        self.sample, self.cause = sample, cause


class Planner:
    """Crops, one resize and flips that follow each other fold into a single window."""

    def __init__(self, key: int, positions: np.ndarray, sizes: np.ndarray) -> None:
        self.count, self.sizes = len(positions), sizes
        self.step: Step | None = None  # the one being planned
        self.least_side = 1  # a bound that holds for any image, not just this batch's
        self.active: np.ndarray | None = None  # narrowed inside RandomApply
        self.is_finishing = False
        self._keys = hashing.hashes(key, positions)[:, None]
        self._numbers, self._drawn = np.empty((self.count, 0)), 0
        self._plan = Plan([], [])
        self._windows: np.ndarray | None = None  # still open, so that more can fold into them
        self._filter: str | None = None  # of the resize that they hold
        self._open_windows()

    def uniform(self, count: int) -> np.ndarray:
        """`count` numbers in [0, 1) per sample, which depend on nothing but its position and the draws before."""
        self._drawn += count
        if self._drawn > self._numbers.shape[1]:  # one call for all of a short recipe's draws
            self._numbers = hashing.uniform(self._keys, np.arange(2 * self._drawn))
        return self._numbers[:, self._drawn - count : self._drawn]

    def between(self, low: float, high: float) -> np.ndarray:
        return low + (high - low) * self.uniform(1)[:, 0]

    def chance(self, p: float) -> np.ndarray:
        return self.narrowed(self.uniform(1)[:, 0] < arguments.number("p", p, 0, 1))

    def seeds(self) -> np.ndarray:
        """A whole number per sample that a float holds exactly."""
        return self.uniform(1)[:, 0] * 2.0**53

    def each(self, *numbers: float) -> np.ndarray:
        """The same row of numbers for every sample."""
        return np.full((self.count, len(numbers)), numbers)

    def always(self, amount: float) -> np.ndarray:
        return np.full(self.count, float(amount))

    def narrowed(self, active: np.ndarray) -> np.ndarray:
        return active if self.active is None else active & self.active

    def crop(self, corners: np.ndarray, sizes: np.ndarray) -> None:
        windows = self._open_windows()
        pixel = (windows["end"] - windows["start"]) / self.sizes
        windows["start"] += corners * pixel
        windows["end"] = windows["start"] + sizes * pixel
        if self._filter is None:  # a later resize must not see past this crop
            windows["low"] = np.minimum(windows["start"], windows["end"])
            windows["high"] = np.maximum(windows["start"], windows["end"])
        self.sizes = sizes

    def resize(self, sizes: np.ndarray, interpolation: str) -> None:
        if self._filter is not None:
            self._close_windows()
        self._open_windows()
        self.sizes, self._filter = sizes, interpolation

    def flip(self, axis: int, which: np.ndarray) -> None:
        axes = self._open_windows()[:, axis]
        axes["start"][which], axes["end"][which] = axes["end"][which], axes["start"][which]

    def add(self, op: Op, active: np.ndarray | None = None, sizes: np.ndarray | None = None) -> None:
        """`active` narrows the samples that it applies to. `sizes` are theirs afterwards, if it changes them."""
        self._close_windows()
        if not isinstance(op, Erase | Blend):
            self._check_has_pixels()
        op.sizes = self.sizes = self.sizes if sizes is None else sizes
        op.active = self.active if active is None else self.narrowed(active)
        (self._plan.finishing if self.is_finishing else self._plan.ops).append(op)

    def start_finishing(self) -> None:
        self._close_windows()
        self.is_finishing = True

    def finish(self) -> Plan:
        self._close_windows()
        return self._plan

    def _check_has_pixels(self) -> None:
        if self.is_finishing:
            raise OptionError(f"{self.step!r} works on pixels. Put it before Normalize, MixUp and CutMix.")

    def _open_windows(self) -> np.ndarray:
        if self._windows is None:
            self._check_has_pixels()
            self._windows = make_windows(0, self.sizes, 0, self.sizes)
        return self._windows

    def _close_windows(self) -> None:
        if self._windows is not None:
            op = Window(self._windows, cubic=self._filter == "bicubic")
            op.sizes, op.active = self.sizes, None
            self._plan.ops.append(op)
        self._windows = self._filter = None


class Step(ABC):
    """One entry of a recipe. Steps are frozen dataclasses, checked when the recipe is made."""

    changes_size = False  # such a step cannot go in RandomApply

    @abstractmethod
    def _plan(self, planner: Planner) -> None:
        """Draw the parameters and add the operations. Saved states depend on the order of the draws."""
