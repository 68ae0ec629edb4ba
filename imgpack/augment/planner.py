"""A recipe's steps draw their parameters for a whole batch from a Planner, and add operations to its plan."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from imgpack import hashing
from imgpack.augment import arguments
from imgpack.augment.limits import Limit
from imgpack.augment.ops import Blend, Canvas, Erase, Gather, Geometric, Op, ResizeRoi
from imgpack.augment.plan import Plan
from imgpack.augment.routes import branches, routes_of
from imgpack.errors import OptionError
from imgpack.fields import ObjectRows, Routes
from imgpack.images.resize.rois import make_rois

if TYPE_CHECKING:
    from imgpack.fields.outline_table import OutlineTable


class Planner:
    """Crops, one resize and flips that follow each other fold into a single ROI."""

    def __init__(
        self,
        key: int,
        positions: np.ndarray,
        sizes: np.ndarray,
        grid: int = 1,
        objects: ObjectRows | None = None,
        outlines: "OutlineTable | None" = None,
    ) -> None:
        """There is a position for each sample. The sizes, objects and outlines are those of the sources.

        Corners and sizes are kept to multiples of `grid`, which are whole pixels of a smaller pair.
        """
        self.count = len(positions)
        self.sizes = sizes
        self.grid = grid
        self.outlines = outlines
        self.step_number = 0
        self.step: Step | None = None  # the one being planned
        self.least_side = 1  # a bound that holds for any image, not just this batch's
        self.active: np.ndarray | None = None  # narrowed inside RandomApply
        self.is_finishing = False
        self._keys = hashing.hashes(key, positions)[:, None]
        self._numbers = np.empty((self.count, 0))
        self._drawn = 0
        self._plan = Plan([], [], sizes)
        self._objects = objects  # one for each route that it takes, less those that were dropped; none has moved yet
        self._refits = False
        self._moved: tuple[Routes, ObjectRows] | None = None  # where the operations so far leave them, once known
        self._route_owners = np.arange(len(sizes))
        self._rois: np.ndarray | None = None  # still open, so that more can fold into them
        self._filter: str | None = None  # of the resize that they hold
        self._cubic = np.zeros(self.count, bool)
        self._open_rois()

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

    def exactly(self, *lengths: int) -> np.ndarray:
        """Like `each`, for lengths that the user gave.

        They are never rounded, so they must be multiples of the grid.
        """
        if any(length % self.grid for length in lengths):
            cause = f"The pair is 1/{self.grid} of the image's size, so {self.step!r} would cut through its pixels"
            raise OptionError(f"{cause}. Give sizes that are multiples of {self.grid}.")
        return self.each(*lengths)

    def on_grid(self, lengths: np.ndarray, least: float = -np.inf) -> np.ndarray:
        return lengths if self.grid == 1 else np.maximum(lengths // self.grid, least).astype(np.int64) * self.grid

    @property
    def has_gathered(self) -> bool:
        return bool(self._plan.gathers)

    @property
    def has_open_roi(self) -> bool:
        """Whether a crop would cost nothing."""
        return self._rois is not None

    @property
    def has_objects(self) -> bool:
        return self._objects is not None

    def require_objects(self) -> None:
        """The loader then reads boxes even if it does not deliver them, and refuses a dataset that has none."""
        self._plan.needs_objects = True

    def require_outlines(self, step: str) -> None:
        self._plan.needs_objects = self._plan.reads_outlines = True
        self._plan.needs_outlines = step

    def refit_boxes(self) -> None:
        """From here on, boxes are fitted to the objects' outlines, if they have any."""
        self._plan.reads_outlines = self._refits = True
        self._moved = None

    def note_mirroring(self) -> None:
        self._plan.may_mirror = True

    def objects_so_far(self) -> ObjectRows:
        """The objects, where the steps before this one leave them."""
        if self._objects is None:
            return ObjectRows.of({"boxes": np.empty((0, 4), np.float32)}, np.zeros(self.count, np.int64))
        return self._follow()[1]

    def routes_so_far(self) -> Routes:
        return self._follow()[0]

    def keep(self, objects: ObjectRows, is_kept: np.ndarray) -> None:
        """Drops the rows of `objects_so_far` that are not kept. Samples that the step does not apply to lose none."""
        if self._objects is None:
            return
        if self.active is not None:
            is_kept = is_kept | ~self.active[objects.owners]
        objects = objects[is_kept]
        self._objects = self._objects[self._objects.places_of(objects)]
        if self._moved:
            self._moved = self._moved[0], objects

    def cannot_carry(self, limit: Limit) -> None:
        self._plan.limits += (limit,)

    def deliver_boxes_as(self, format: str) -> None:
        self._plan.box_format = format

    def cast(self, kinds: tuple[str, ...], dtype: str) -> None:
        self._plan.casts += ((kinds, dtype),)

    def always(self, amount: float) -> np.ndarray:
        return np.full(self.count, float(amount))

    def narrowed(self, active: np.ndarray) -> np.ndarray:
        return active if self.active is None else active & self.active

    @contextlib.contextmanager
    def only(self, active: np.ndarray) -> Iterator[None]:
        """What is planned inside applies to these samples alone."""
        outer = self.active
        self.active = self.narrowed(active)
        channels = self.channels
        yield
        self.active = outer
        if self.channels != channels:
            raise OptionError("A batch's images cannot differ in their channels. Use RandomGrayscale.")

    @contextlib.contextmanager
    def apart(self) -> Iterator[list[Op]]:
        """The operations that are added inside go to this list, and not into the plan."""
        self._close_rois()
        outer = self._plan.ops
        self._plan.ops = []
        yield self._plan.ops
        self._plan.ops = outer

    def choose_rois(self, branches: Sequence[Sequence[Callable[["Planner"], None]]], chosen: np.ndarray) -> None:
        """Each sample gets the crops, resize and flips of its branch."""
        if self._filter is not None:
            self._close_rois()
        before = (self._open_rois(), self.sizes, self.least_side, len(self._plan.ops))
        outcomes = []
        for number, branch in enumerate(branches):
            rois, self.sizes, self.least_side, count = before
            self._rois = rois.copy()
            self._filter = None
            self._cubic = np.zeros(self.count, bool)
            with self.only(chosen == number):
                for plan_step in branch:
                    plan_step(self)
            if len(self._plan.ops) > count:
                cause = f"{self.step!r} has a choice that changes the size, so each may only crop, resize once and flip"
                raise OptionError(f"{cause}. Move its other steps out; to crop without padding, resize first.")
            outcomes.append((self._rois, self.sizes, self._cubic, self._filter, self.least_side))
        all_rois, all_sizes, all_cubic, filters, least_sides = zip(*outcomes, strict=True)
        samples = np.arange(self.count)
        self._rois = np.stack(all_rois)[chosen, samples]
        self.sizes = np.stack(all_sizes)[chosen, samples]
        self._cubic = np.stack(all_cubic)[chosen, samples]
        self._filter = filters[0] if len(set(filters)) == 1 else "random"
        self.least_side = min(least_sides)

    @property
    def channels(self) -> int:
        """Back ends always work on three. With one, only the first is delivered."""
        return self._plan.channels

    @channels.setter
    def channels(self, count: int) -> None:
        self._plan.channels = count

    def crop(self, corners: np.ndarray, sizes: np.ndarray) -> None:
        rois = self._open_rois()
        corners = self.on_grid(corners)
        sizes = self.on_grid(sizes, 1)
        pixel = (rois["end"] - rois["start"]) / self.sizes
        rois["start"] += corners * pixel
        rois["end"] = rois["start"] + sizes * pixel
        if self._filter is None:  # a later resize must not see past this crop
            rois["low"] = np.minimum(rois["start"], rois["end"])
            rois["high"] = np.maximum(rois["start"], rois["end"])
        self.sizes = sizes

    def resize(self, sizes: np.ndarray, interpolation: str) -> None:
        if self._filter is not None:
            self._close_rois()
        self._open_rois()
        self.sizes = self.on_grid(sizes, 1)
        self._filter = interpolation
        self._cubic = self.are_cubic(interpolation)

    def are_cubic(self, interpolation: str) -> np.ndarray:
        """Which samples get the bicubic filter. With "random", about half do."""
        if interpolation == "random":
            return self.between(0, 1) < 0.5
        return np.full(self.count, interpolation == "bicubic")

    def flip(self, axis: int, p: float) -> None:
        axes = self._open_rois()[:, axis]
        which = self.chance(p)
        self._plan.may_mirror |= p > 0
        axes["start"][which], axes["end"][which] = axes["end"][which], axes["start"][which]

    def add(self, op: Op, active: np.ndarray | None = None, sizes: np.ndarray | None = None) -> None:
        """`active` narrows the samples that it applies to. `sizes` are theirs afterwards, if it changes them."""
        self._close_rois()
        if not isinstance(op, Erase | Blend):
            self._check_has_pixels()
        if isinstance(op, Geometric):
            self._check_is_unpadded()
        if isinstance(op, Canvas):
            op.corners = self.on_grid(op.corners)
        op.sizes = self.sizes = self.sizes if sizes is None else self.on_grid(sizes, 1)
        op.active = self.active if active is None else self.narrowed(active)
        self._append(op)

    def start_with(self, roi: ResizeRoi, sizes: np.ndarray) -> None:
        """For a first step that chooses each source's ROI itself."""
        self._rois = None
        self.add_for_rows(roi, sizes)

    def add_for_rows(self, op: Op, sizes: np.ndarray) -> None:
        """An operation whose rows need not be the batch's samples. The last that a step adds must have those."""
        op.sizes = self.sizes = sizes
        op.active = None
        self._append(op)

    def _append(self, op: Op) -> None:
        is_finishing = self.is_finishing and not isinstance(op, Geometric)
        self._plan.steps_by_pixels.setdefault(op.pixels, self.step)
        (self._plan.finishing if is_finishing else self._plan.ops).append(op)
        if isinstance(op, Geometric):
            self._moved = None
        if isinstance(op, Gather) and self._objects:
            parents, partners = branches(op, self._route_owners)
            self._route_owners = op.shown[0][partners]
            self._objects = self._objects.branched(parents, self._route_owners)

    def pad_to_batch(self, op: Canvas, sizes: np.ndarray) -> None:
        """Adds the padding that ends the geometry.

        It may follow Normalize, since PadToBatch then overwrites the padding with normalised values.
        """
        if any(isinstance(earlier, Blend) for earlier in self._plan.finishing):
            raise OptionError("MixUp and CutMix need images of one size. Put PadToBatch before them.")
        unpadded_sizes = self.sizes
        was_finishing = self.is_finishing
        self.is_finishing = False
        self.add(op, sizes=sizes)
        self._plan.unpadded_sizes = unpadded_sizes
        self.is_finishing = was_finishing

    def start_finishing(self) -> None:
        self._close_rois()
        self.is_finishing = True

    def finish(self) -> Plan:
        self._close_rois()
        if self._objects:
            self._plan.routes, self._plan.objects = self._follow()
        return self._plan

    def _follow(self) -> tuple[Routes, ObjectRows]:
        assert self._objects
        if self._moved and self._rois is None:
            return self._moved
        ops = self._plan.ops if self._rois is None else [*self._plan.ops, self._roi()]
        routes = routes_of(ops, self._plan.source_sizes)
        objects = self._objects.following(routes)
        if self._refits and self.outlines:
            objects = objects.refitted(routes, self.outlines)
        self._moved = (routes, objects) if self._rois is None else None
        return routes, objects

    def _check_has_pixels(self) -> None:
        if self.is_finishing:
            raise OptionError(f"{self.step!r} works on pixels. Put it before Normalize, MixUp and CutMix.")

    def _check_is_unpadded(self) -> None:
        if self._plan.unpadded_sizes is not None:
            raise OptionError(f"{self.step!r} would move the padding too. Put it before PadToBatch.")

    def _open_rois(self) -> np.ndarray:
        if self._rois is None:
            self._check_has_pixels()
            self._check_is_unpadded()
            self._rois = make_rois(0, self.sizes, 0, self.sizes)
        return self._rois

    def _roi(self) -> ResizeRoi:
        op = ResizeRoi(self._open_rois(), self._cubic, self._filter or "bilinear")
        op.sizes = self.sizes
        op.active = None
        return op

    def _close_rois(self) -> None:
        if self._rois is not None:
            self._append(self._roi())
        self._rois = self._filter = None
        self._cubic = np.zeros(self.count, bool)


class Step(ABC):
    """One entry of a recipe. Steps are frozen dataclasses, checked when the recipe is made."""

    changes_size = False  # such a step cannot go in RandomApply

    @property
    def picks(self) -> tuple[int, ...]:
        """For a recipe's first step: what each of a sample's sources is.

        0 is the sample itself. Any other number stands for a partner that is drawn from the dataset.
        """
        return (0,)

    @abstractmethod
    def _plan(self, planner: Planner) -> None:
        """Draw the parameters and add the operations. Saved states depend on the order of the draws."""
