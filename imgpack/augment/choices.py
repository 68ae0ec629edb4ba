"""Steps that choose among other steps."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgpack.augment.colour import as_step
from imgpack.augment.finishing import Mix
from imgpack.augment.planner import Planner, Step
from imgpack.errors import OptionError


@dataclass(frozen=True)
class RandomChoice(Step):
    """Applies one of `transforms`, with weights `p`. It is drawn for each image; or for each batch, if they mix images.

    An entry may be a list of steps. Entries that change the size may only crop, resize once, and flip.
    """

    transforms: Sequence[Any]
    p: Sequence[float] | None = None

    @property
    def _branches(self) -> list[list[Step]]:
        branches = (entry if isinstance(entry, list | tuple) else [entry] for entry in self.transforms)
        return [list(map(as_step, branch)) for branch in branches]

    @property
    def changes_size(self) -> bool:  # type: ignore[override]
        return any(step.changes_size for branch in self._branches for step in branch)

    def _plan(self, planner: Planner) -> None:
        branches = self._branches
        chosen = self._chosen(planner, [isinstance(step, Mix) for branch in branches for step in branch])
        if self.changes_size:
            planner.choose_rois([[step._plan for step in branch] for branch in branches], chosen)
            return
        for number, branch in enumerate(branches):
            with planner.only(chosen == number):
                for step in branch:
                    step._plan(planner)

    def _chosen(self, planner: Planner, are_mixes: list[bool]) -> np.ndarray:
        count = len(self.transforms)
        if not count or any(are_mixes) != all(are_mixes):
            raise OptionError("RandomChoice chooses among MixUp and CutMix steps, or else among steps for one image.")
        if self.p is not None and (len(self.p) != count or min(self.p) < 0 or not sum(self.p)):
            raise OptionError(f"p is {self.p!r}; expected one weight for each of the {count} steps.")
        if any(are_mixes):
            return np.full(planner.count, random.Random(int(planner.seeds()[0])).choices(range(count), self.p)[0])
        running = np.cumsum(np.ones(count) if self.p is None else self.p)
        return np.searchsorted(running / running[-1], planner.between(0, 1), side="right")


@dataclass(frozen=True)
class RandomOrder(Step):
    """All of `transforms`, in an order that is drawn for each image. Each entry is a list of steps."""

    transforms: Sequence[Sequence[Step]]

    def _plan(self, planner: Planner) -> None:
        if any(step.changes_size for entry in self.transforms for step in entry):
            raise OptionError("Steps that change the size cannot come in a random order.")
        for turn in planner.uniform(len(self.transforms)).argsort(axis=1).T:
            for number, entry in enumerate(self.transforms):
                with planner.only(turn == number):
                    for step in entry:
                        step._plan(planner)
