"""What a plan's operations do to positions, which is all that boxes, keypoints and masks need to know of them."""

from collections.abc import Sequence

import numpy as np

from imgpack.augment.ops import Gather, Geometric, Op, Shift
from imgpack.fields import Move, Routes
from imgpack.kernels.ragged import ranges


def routes_of(ops: Sequence[Op], source_sizes: np.ndarray) -> Routes:
    owners = sources = np.arange(len(source_sizes))
    moves: list[Move] = []
    has_branched = False
    for op in ops:
        if isinstance(op, Gather):
            parents, partners = branches(op, owners)
            rows, columns = (indices[partners] for indices in op.shown)
            moves = [*(move.of(parents) for move in moves), *op.moves(rows, columns)]
            owners = rows
            sources = sources[parents]
            has_branched = True
        elif isinstance(op, Shift):
            move = op.move()._replace(mask_fill=op.mask_fill)
            moves.append(move.of(owners) if has_branched else move)
    return Routes.of(owners, sources, source_sizes[sources], moves)


def branches(op: Gather, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each route after it: the route that it goes on from, and its place in `op.shown`.

    `owners` are those of the routes before it.
    """
    partners = op.partners[op.shown]
    starts = np.searchsorted(owners, partners)
    counts = np.searchsorted(owners, partners, side="right") - starts
    return ranges(starts, counts), np.arange(len(partners)).repeat(counts)


def geometry_of(ops: Sequence[Op]) -> list[Geometric]:
    return [op for op in ops if isinstance(op, Geometric)]
