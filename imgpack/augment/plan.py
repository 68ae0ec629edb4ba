"""A plan is what a recipe does to one batch: a list of primitive operations, with each image's parameters.

A recipe always gives the same kinds of operation in the same order, so DALI's graph is built once.
"""

import copy
import dataclasses
import functools
import itertools
from typing import Any, cast

import numpy as np

from imgpack.augment.limits import Limit
from imgpack.augment.ops import Erase, Gather, Geometric, Op, ResizeRoi
from imgpack.augment.routes import geometry_of, routes_of
from imgpack.fields import ObjectRows, Pair, Routes


@dataclasses.dataclass
class Plan:
    """Its *sources* are the pictures that it reads: the batch's own samples, and then any partners from the dataset."""

    ops: list[Op]  # on uint8 images; the first is always an ROI, which says what to decode of each source
    finishing: list[Op]  # on the batch, once it has its final type
    source_sizes: np.ndarray
    objects: ObjectRows | None = None  # those that are left, where they end up
    unpadded_sizes: np.ndarray | None = None  # before PadToBatch
    may_mirror: bool = False  # this and all that follow are the same for every batch
    needs_objects: bool = False
    reads_outlines: bool = False  # if the dataset has them
    needs_outlines: str = ""  # the step that cannot do without
    channels: int = 3  # that are delivered
    box_format: str = "XYXY"
    casts: tuple[tuple[tuple[str, ...], str], ...] = ()  # kinds of field, and the type that they are delivered with
    limits: tuple[Limit, ...] = ()
    steps_by_pixels: dict[str, Any] = dataclasses.field(default_factory=dict)  # the first step for each `Op.pixels`

    @property
    def first_roi(self) -> ResizeRoi:
        return cast(ResizeRoi, self.ops[0])

    @property
    def sizes(self) -> np.ndarray:
        return self.ops[-1].sizes

    @property
    def own_sizes(self) -> np.ndarray:
        """The stored sizes of the batch's own pictures, without any partners."""
        return self.source_sizes[: len(self.sizes)]

    @property
    def all_ops(self) -> list[Op]:
        return [*self.ops, *self.finishing]

    @property
    def gathers(self) -> list[Gather]:
        return [op for op in self.ops if isinstance(op, Gather)]

    @property
    def needs_batch(self) -> bool:
        return any(op.needs_batch for op in self.all_ops)

    @property
    def early_finishing(self) -> list[Erase]:
        """The finishing operations that can be done for part of a batch, since no mixing comes before them."""
        return cast(list[Erase], list(itertools.takewhile(lambda op: isinstance(op, Erase), self.finishing)))

    @functools.cached_property
    def routes(self) -> Routes:
        return routes_of(self.ops, self.source_sizes)

    def sources_of(self, images: np.ndarray) -> np.ndarray:
        """The sources that these images of the batch are made from, in rising order."""
        return functools.reduce(lambda rows, op: op.partners_of(rows), reversed(self.gathers), images)

    def for_pair(self, pair: Pair) -> "Plan":
        """Its geometry at the pair's scale, and any change of units."""
        padding = [op for op in self.finishing if isinstance(op, Erase) and op.is_padding]
        finishing: list[Op] = list(map(copy.copy, padding))
        for op in finishing:
            vars(op).update({name: pair.scaled(getattr(op, name)) for name in ("corners", "extents")})
        shared = [op for op in self.ops if isinstance(op, Geometric) or op.changes_units]
        pair_ops = [op.for_pair(pair) if isinstance(op, Geometric) else op for op in shared]
        return Plan(pair_ops, finishing, pair.scaled(self.source_sizes))

    def for_delivery(self) -> "Plan":
        """A copy without the parts that only a back end needs, some of which cannot be pickled."""
        plan = copy.copy(self)
        plan.ops = [*geometry_of(self.ops)]
        plan.limits = ()
        plan.steps_by_pixels = {}
        return plan
