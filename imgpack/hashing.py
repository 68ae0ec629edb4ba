"""Counter-based random numbers. Saved loader states and pack layouts depend on these exact values."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

_GOLDEN = 0x9E3779B97F4A7C15
_FIRST_FACTOR = 0xBF58476D1CE4E5B9
_SECOND_FACTOR = 0x94D049BB133111EB
_WORD = 2**64 - 1
_PIECE = 1 << 16
# A batch's arrays are small, so the time goes on NumPy's calls. They are quickest with arrays for their constants.
_AS_ARRAY = {n: np.array(n, np.uint64) for n in (1, 11, 27, 30, 31, _GOLDEN, _FIRST_FACTOR, _SECOND_FACTOR)}


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: a bijection on uint64."""
    values = values ^ (values >> _AS_ARRAY[30])
    values *= _AS_ARRAY[_FIRST_FACTOR]
    values ^= values >> _AS_ARRAY[27]
    values *= _AS_ARRAY[_SECOND_FACTOR]
    values ^= values >> _AS_ARRAY[31]
    return values


def derive(*numbers: int) -> int:
    """One 64-bit key from several integers. It repeats `mix`, since Python is quicker than NumPy with one number."""
    key = 0
    for number in numbers:
        key = ((key + _GOLDEN) ^ int(number)) & _WORD
        key = (key ^ (key >> 30)) * _FIRST_FACTOR & _WORD
        key = (key ^ (key >> 27)) * _SECOND_FACTOR & _WORD
        key ^= key >> 31
    return key


def hashes(key: int | np.ndarray, counters: np.ndarray) -> np.ndarray:
    steps = counters.astype(np.uint64)
    steps += _AS_ARRAY[1]
    steps *= _AS_ARRAY[_GOLDEN]
    return mix(np.asarray(key, np.uint64) + steps)


def uniform(key: int | np.ndarray, counters: np.ndarray) -> np.ndarray:
    """Floats in [0, 1)."""
    floats = (hashes(key, counters) >> _AS_ARRAY[11]).astype(np.float64)
    floats *= 2.0**-53
    return floats


def permutation(key: int, count: int) -> np.ndarray:
    values = np.empty(count, np.uint64)
    for start in range(0, count, _PIECE):  # all at once would take several more arrays of this length
        values[start : start + _PIECE] = hashes(key, np.arange(start, min(start + _PIECE, count)))
    # The hashes are distinct, so the result does not depend on the sorting algorithm.
    return np.argsort(values)


@contextlib.contextmanager
def seeded(key: int, own: Any = None) -> Iterator[None]:
    """Seeds the global generators for third-party code, and `own` if it is a torch generator. Restores them after."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(key)
        np.random.seed(key % 2**32)
        if torch := sys.modules.get("torch"):
            for generator in (torch.default_generator, *([own] if isinstance(own, torch.Generator) else [])):
                restore.callback(generator.set_state, generator.get_state())
                generator.manual_seed(key)
        yield
