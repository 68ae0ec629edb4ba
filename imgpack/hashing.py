"""Counter-based random numbers. Saved loader states and pack layouts depend on these exact values."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: a bijection on uint64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def derive(*numbers: int) -> int:
    """One 64-bit key from several integers."""
    key = np.zeros(1, np.uint64)
    for number in numbers:
        key = mix((key + _GOLDEN) ^ np.uint64(int(number) % 2**64))
    return int(key[0])


def hashes(key: int | np.ndarray, counters: np.ndarray) -> np.ndarray:
    return mix(np.asarray(key, np.uint64) + (counters.astype(np.uint64) + np.uint64(1)) * _GOLDEN)


def uniform(key: int | np.ndarray, counters: np.ndarray) -> np.ndarray:
    """Floats in [0, 1)."""
    return (hashes(key, counters) >> np.uint64(11)) * 2.0**-53


def permutation(key: int, count: int) -> np.ndarray:
    # The hashes are distinct, so the result does not depend on the sorting algorithm.
    return np.argsort(hashes(key, np.arange(count)))


@contextlib.contextmanager
def seeded(key: int, own: Any = None) -> Iterator[None]:
    """For other people's code: seed the global generators, and a torch generator of its `own`; then put them back."""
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
