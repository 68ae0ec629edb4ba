"""Copy-paste: chooses the objects of one image that are laid over another, and draws where they lie."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from imgpack.augment import ops
from imgpack.augment.plan import Plan
from imgpack.augment.planner import Planner
from imgpack.augment.routes import branches
from imgpack.fields import ObjectRows, Routes
from imgpack.images.scratch import scratch
from imgpack.kernels.ragged import ranges

if TYPE_CHECKING:
    from imgpack.fields.outline_table import OutlineTable

_MOST_COVERED = 0.3  # of any box that is there already


class PastedShapes(NamedTuple):
    objects: ObjectRows  # their owners are the rows that are laid over others
    routes: Routes
    outlines: "OutlineTable"

    def stencils(self, rows: np.ndarray, size: np.ndarray) -> np.ndarray:
        """N x H x W, nonzero where these rows' objects are. It lasts until this thread's next call."""
        from imgpack.fields.drawing import draw_objects, unite

        starts = np.searchsorted(self.objects.owners, rows)
        counts = np.searchsorted(self.objects.owners, rows, side="right") - starts
        chosen = ranges(starts, counts)
        width, height = size.tolist()
        planes = scratch("stencils", (len(chosen) + len(rows)) * height * width)
        planes = planes[: (len(chosen) + len(rows)) * height * width].reshape(-1, height, width)
        stencils = planes[: len(rows)]
        drawn = planes[len(rows) :]
        sources = np.arange(len(self.outlines.first_objects) - 1)
        routes = self.routes._replace(fills=np.full_like(self.routes.fills, np.nan))  # padding is no part of an object
        draw_objects(self.outlines, sources, routes, self.objects.routes[chosen], self.objects.places[chosen], drawn)
        unite(drawn, counts, stencils)
        return stencils


def pasted_at_the_end(plan: Plan) -> tuple[np.ndarray, PastedShapes | None]:
    """Which of the plan's routes give their images only pasted objects; and those objects, on those routes."""
    owners = np.arange(len(plan.source_sizes))
    is_pasted = np.zeros(len(owners), bool)
    shapes = None
    for op in plan.gathers:
        parents, partners = branches(op, owners)
        owners, columns = (indices[partners] for indices in op.shown)
        is_pasted = is_pasted[parents]
        if isinstance(op, ops.Overlay) and op.shapes:
            is_pasted = columns > 0
            shapes = op.shapes
        if shapes:
            shapes = PastedShapes(shapes.objects.branched(parents, owners), plan.routes, shapes.outlines)
    return is_pasted, shapes


def choose_pasted(planner: Planner, partners: np.ndarray, fractions: np.ndarray, roundings: np.ndarray) -> ops.Overlay:
    """Each row of `partners` has an image, and the one that gives it this fraction of the objects that would fit.

    Those that cover least of any other come first. The rest are dropped. `roundings` are random, from 0 to 1.
    """
    if not (planner.has_objects and planner.outlines):
        return ops.Overlay(partners, np.zeros(len(partners), bool), None)
    objects = planner.objects_so_far()
    ends = objects.ends(len(planner.sizes))
    counts = np.diff(ends)
    offered = ranges(ends[partners[:, 1]], counts[partners[:, 1]])
    images = np.arange(len(partners)).repeat(counts[partners[:, 1]])
    covered = _most_covered(objects.columns["boxes"], offered, ends[partners[images, 0]], counts[partners[images, 0]])
    has_polygons, has_runs = objects.outline_kinds(planner.routes_so_far(), planner.outlines)
    covered[~(has_polygons | has_runs)[offered]] = np.inf  # no pixel would come with their boxes

    fitting = np.bincount(images[covered < _MOST_COVERED], minlength=len(partners))
    wanted = (fractions * fitting + roundings).astype(np.int64)
    in_order = np.lexsort((covered, images))
    ranks = ranges(0, counts[partners[:, 1]])
    is_kept = np.ones(len(objects.owners), bool)
    is_kept[offered[in_order]] = ranks < wanted[images]
    planner.keep(objects, is_kept)
    pasted = objects[np.sort(offered[is_kept[offered]])]
    return ops.Overlay(partners, wanted > 0, None, PastedShapes(pasted, planner.routes_so_far(), planner.outlines))


def _most_covered(boxes: np.ndarray, offered: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each offered box, the greatest fraction that it covers of any of its `counts` others, from `starts` on."""
    pairs = np.arange(len(offered)).repeat(counts)
    new = boxes[offered[pairs]]
    old = boxes[ranges(starts, counts)]
    shared = np.maximum(np.minimum(new[:, 2:], old[:, 2:]) - np.maximum(new[:, :2], old[:, :2]), 0)
    covered = np.zeros(len(offered), np.float32)
    np.maximum.at(covered, pairs, shared.prod(axis=1) / (old[:, 2:] - old[:, :2]).prod(axis=1))
    return covered
