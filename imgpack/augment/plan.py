"""A recipe's steps draw their parameters for a whole batch and leave a plan: a list of primitive operations.

A recipe always gives the same kinds of operation in the same order, so DALI's graph is built once.
"""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from imgpack import hashing


class Op(NamedTuple):
    kind: str
    values: np.ndarray  # a row of floats per sample
    active: np.ndarray | None  # the samples that it applies to; None for all
    sizes: np.ndarray  # each sample's width and height afterwards
    setting: Any = None  # what is the same for every batch


@dataclasses.dataclass
class Plan:
    ops: list[Op]  # on uint8 images; the first is always a window, which says what to decode
    finishing: list[Op]  # on the batch, once it has its final type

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
        self.least_side = 1  # a bound that holds for any image, not just this batch's
        self.active: np.ndarray | None = None  # narrowed inside RandomApply
        self.is_finishing = False
        self._keys, self._drawn = hashing.hashes(key, positions)[:, None], 0
        self._numbers = np.empty((self.count, 0))
        self._plan = Plan([], [])
        self._axes: np.ndarray | None = None  # the open window: sample x axis x (edge, edge, low, high)
        self._filter: str | None = None
        self._window()

    def uniform(self, count: int) -> np.ndarray:
        """`count` numbers in [0, 1) per sample, which depend on nothing but its position and the draws before."""
        self._drawn += count
        if self._drawn > self._numbers.shape[1]:  # one call for all of a short recipe's draws
            self._numbers = hashing.uniform(self._keys, np.arange(2 * self._drawn))
        return self._numbers[:, self._drawn - count : self._drawn]

    def between(self, low: float, high: float) -> np.ndarray:
        return low + (high - low) * self.uniform(1)[:, 0]

    def chance(self, p: float) -> np.ndarray:
        return self.narrowed(self.uniform(1)[:, 0] < p)

    def seeds(self) -> np.ndarray:
        """A whole number per sample that a float holds exactly."""
        return self.uniform(1)[:, 0] * 2.0**53

    def narrowed(self, active: Any) -> Any:
        return active if self.active is None else self.active if active is None else active & self.active

    def crop(self, corners: np.ndarray, sizes: np.ndarray) -> None:
        axes = self._window()
        step = (axes[..., 1] - axes[..., 0]) / self.sizes
        axes[..., 0] += corners * step
        axes[..., 1] = axes[..., 0] + sizes * step
        if self._filter is None:  # a later resize must not see past this crop
            axes[..., 2:] = np.sort(axes[..., :2])
        self.sizes = sizes

    def resize(self, sizes: np.ndarray, interpolation: str) -> None:
        if self._filter is not None:
            self._close()
        self._window()
        self.sizes, self._filter = sizes, interpolation

    def flip(self, axis: int, which: np.ndarray) -> None:
        axes = self._window()
        axes[which, axis, :2] = axes[which, axis, 1::-1]

    def add(self, kind: str, values: Any, active: Any = None, setting: Any = None, sizes: Any = None) -> None:
        self._close()
        self.sizes = self.sizes if sizes is None else sizes
        values = np.ascontiguousarray(values, np.float64).reshape(self.count, -1)
        ops = self._plan.finishing if self.is_finishing else self._plan.ops
        ops.append(Op(kind, values, self.narrowed(active), self.sizes, setting))

    def each(self, *numbers: float) -> np.ndarray:
        """The same numbers for every sample."""
        return np.full((self.count, len(numbers)), numbers)

    def finish(self) -> Plan:
        self._close()
        return self._plan

    def _window(self) -> np.ndarray:
        if self._axes is None:
            self._axes = np.zeros((self.count, 2, 4))
            self._axes[..., 1] = self._axes[..., 3] = self.sizes
        return self._axes

    def _close(self) -> None:
        if self._axes is not None:
            self._plan.ops.append(Op("window", self._axes.reshape(-1, 8), None, self.sizes, self._filter == "bicubic"))
        self._axes = self._filter = None


class Step(ABC):
    """One entry of a recipe. Steps are frozen dataclasses, checked on construction."""

    changes_size = False

    @abstractmethod
    def _plan(self, planner: Planner) -> None: ...
