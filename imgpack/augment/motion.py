"""Finds out by trial whether a function moves pixels, or only changes their colours.

The function is given a grey picture with patches of noise. Blurring and erasing can take the noise from where it was,
but only moving also puts it where there was none. Grain could pass for that, so what the function makes of plain grey
is discounted. In doubt the answer is no: moves of a pixel or two go unseen, and so do those under a strong blur.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from imgpack import hashing

_TRIALS = 32  # since a function may move only some images
_MOST_CALLS = 256  # a call that leaves the picture as it is does not count as a trial
_SMALL_SIZE = (157, 131)
_SQUARE_SIZE = (256, 256)
_LARGEST_SIDE = 2048  # above it, the recipe fixes no size
_PATCH = 16  # pixels a side, so that JPEG's blocks do not spread the noise
_WINDOW = 3  # the side of the squares in which roughness is measured
_GREY = 128
_FAINTEST = 0.015  # of the noise's roughness; less may come from rounding
_FAINT = 0.2
_ROUGH = 0.6  # times the roughness of the noise that came through, as are the next two
_GRAINY = 0.45
_SMOOTH = 0.1
_LEAST_FRACTION = 0.01  # of the picture, that must have changed each way
_LEAST_FAINT_FRACTION = 0.1  # that faint noise must have come to, since a blur spreads some

OnPixels = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def moves_pixels(function: OnPixels, size: np.ndarray) -> bool:
    """`size` is the width and height of the images that it will get. The caller's generators are left as they were."""
    # A small picture is quick, but some functions take only the size that they were written for.
    own_size = size.tolist() if size.max() <= _LARGEST_SIDE else _SQUARE_SIZE
    trials = [_MotionTrials(function, *_SMALL_SIZE), _MotionTrials(function, *own_size)]

    def verdict(seed: int) -> bool | None:
        for trial in trials:
            with contextlib.suppress(Exception):
                return trial.shows_a_move(seed)
        return False  # the loader reports a function that also fails on a real image

    verdicts = (moved for moved in map(verdict, range(_MOST_CALLS)) if moved is not None)
    return any(itertools.islice(verdicts, _TRIALS))


class _MotionTrials:
    """Runs the trials of one function at one image size."""

    def __init__(self, function: OnPixels, width: int, height: int) -> None:
        self._function = function
        self._shape = height, width, 3

    def shows_a_move(self, seed: int) -> bool | None:
        """None if the function did nothing."""
        picture = self._picture(seed)
        result = self._result(picture, seed)
        if np.array_equal(result, picture):
            return None
        before = _roughness(picture)
        after = _roughness(result)
        after = after - np.quantile(after, 0.25)  # grain that lies over it all would hide where the noise has gone
        full = np.quantile(before, 0.9)
        level = np.quantile(after, 0.9)
        has_come = ((before == 0) & (after > _ROUGH * level)).mean()
        has_gone = ((before > _ROUGH * full) & (after < _SMOOTH * level)).mean()
        if level < _FAINTEST * full or min(has_come, has_gone) < _LEAST_FRACTION:
            return False
        grain = max((roughness > _GRAINY * level).mean() for roughness in self._after_grey)
        return bool(has_come - grain >= (_LEAST_FAINT_FRACTION if level < _FAINT * full else _LEAST_FRACTION))

    def _picture(self, seed: int) -> np.ndarray:
        generator = np.random.default_rng([seed, *self._shape])
        rows, columns = (np.arange(side) // _PATCH for side in self._shape[:2])
        is_noisy = (generator.random((rows[-1] + 1, columns[-1] + 1)) < 0.5)[np.ix_(rows, columns)]
        return np.where(is_noisy[..., None], generator.integers(0, 2, self._shape, np.uint8) * 255, np.uint8(_GREY))

    @functools.cached_property
    def _after_grey(self) -> list[np.ndarray]:
        """The roughness of what the function makes of plain grey.

        Every seed is tried, since a function with a generator of its own does not repeat itself.
        """
        roughnesses = []
        for seed in range(_TRIALS):
            with contextlib.suppress(Exception):
                roughnesses.append(_roughness(self._result(np.full(self._shape, _GREY, np.uint8), seed)))
        return roughnesses

    def _result(self, picture: np.ndarray, seed: int) -> np.ndarray:
        with hashing.seeded(seed):
            return np.asarray(self._function(picture.copy(), np.random.default_rng(seed)))


def _roughness(picture: np.ndarray) -> np.ndarray:
    """It is zero in flat areas and even gradients, along level or upright edges, and at lone corners."""
    changes = np.abs(np.diff(np.diff(picture.astype(np.int16), axis=0), axis=1)).sum(axis=2)
    is_dense = _window_sums(changes > 0) > _WINDOW**2 / 2
    return _window_sums(changes) * is_dense


def _window_sums(values: np.ndarray) -> np.ndarray:
    windows = sliding_window_view(values, (_WINDOW, _WINDOW))
    return np.sum([windows[..., row, column] for row, column in np.ndindex(_WINDOW, _WINDOW)], axis=0)
