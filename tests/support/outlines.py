"""Random shapes, and random routes to take them along."""

import numpy as np

from imgpack.fields import Move, Routes, stretches


def random_polygons(rng, width, height):
    """They cross themselves and the picture's edges, repeat points, and have points on every kind of tie."""

    def polygon():
        reach = rng.choice([0.1, 0.6, 1, 30])
        points = (rng.random(2) + rng.uniform(-reach, reach, (rng.integers(3, 9), 2))) * (width, height)
        step = rng.choice([1e-9, 0.01, 0.1, 0.5, 1, 8])
        return ((points / step).round() * step).repeat(rng.integers(1, 3), axis=0).ravel().tolist()

    return [polygon() for _ in range(rng.integers(1, 4))]


def random_route(rng, size, end_size):
    """With flips, every kind of padding, fills, and often a turn."""
    moves = []
    for new_size in (*rng.integers(20, 120, (rng.integers(3), 2)), np.array(end_size)):
        scales = rng.choice([0.3, 0.7, 1, 1, 2.3], 2) * rng.choice([1, 1, -1], 2)
        matrices = stretches(scales, (scales < 0) * new_size + rng.integers(-15, 15, (1, 2)))
        matrices[0, 0, 1] = rng.choice([0, 0, 0, 0.4])
        moves.append(Move(matrices, new_size[None], rng.integers(4), rng.choice([None, 7])))
    return Routes.of(np.arange(1), np.arange(1), np.array([size]), moves)
