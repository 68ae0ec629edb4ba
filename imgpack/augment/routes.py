"""What a plan's operations do to positions, which is all that boxes, keypoints and masks need to know of them."""

from collections.abc import Sequence

import numpy as np

from imgpack.augment.ops import Geometric, Op, Shift, Tiles
from imgpack.fields import Move, Route, stretches


def routes_of(ops: Sequence[Op], source_sizes: np.ndarray) -> list[Route]:
    """One route; or, in a mosaic, one for each tile, of which the first is the sample's own."""
    routes = [Route(np.arange(len(source_sizes)), source_sizes, [])]
    for op in ops:
        if isinstance(op, Tiles):
            routes = [_into_tile(routes[0], op, (op.own + turn) % 4) for turn in range(4)]
        elif isinstance(op, Shift):
            move = op.move()._replace(mask_fill=op.mask_fill)
            for route in routes:
                route.moves.append(move)
    return routes


def _into_tile(route: Route, op: Tiles, tiles: np.ndarray) -> Route:
    chosen = np.arange(len(tiles)), tiles
    sources = op.partners[chosen]
    cutting = Move(stretches(1, -op.corners[chosen]), op.extents[chosen])
    placing = Move(stretches(1, op.places[chosen]), op.sizes)
    return Route(sources, route.start_sizes[sources], [*(move.of(sources) for move in route.moves), cutting, placing])


def geometry_of(ops: Sequence[Op]) -> list[Geometric]:
    return [op for op in ops if isinstance(op, Geometric)]
