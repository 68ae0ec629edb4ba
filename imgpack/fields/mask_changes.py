"""Changes that a user asks for in a mask's numbers. Each is a function of an array, and can be pickled."""

import dataclasses

import numpy as np

IGNORED = 255  # what dropped pixels become; recipes pad masks with it too
_ROWS_AT_ONCE = 32


@dataclasses.dataclass(frozen=True)
class Threshold:
    level: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return (values > self.level).astype(np.uint8)


@dataclasses.dataclass(frozen=True)
class CountFromZero:
    """For masks whose classes count from 1, so that 0 is no class."""

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.where((values == 0) | (values == IGNORED), IGNORED, values - 1)


@dataclasses.dataclass(frozen=True)
class Lookup:
    new_numbers: dict[int, int | None]  # None drops a number's pixels
    drops_others: bool = False

    def __call__(self, values: np.ndarray) -> np.ndarray:
        entries = sorted(self.new_numbers.items())
        old = np.array([number for number, _ in entries])
        new = np.array([IGNORED if number is None else number for _, number in entries])
        places = np.searchsorted(old, values).clip(max=len(old) - 1)
        return np.where(old[places] == values, new[places], IGNORED if self.drops_others else values)


MaskChange = Threshold | CountFromZero | Lookup


def changed(values: np.ndarray, changes: tuple[MaskChange, ...]) -> np.ndarray:
    """After each change in turn. Whole numbers come in the smallest type that holds them."""
    is_tabled = values.dtype in (np.uint8, np.uint16)  # then each possible number is worked out once
    results = np.arange(np.iinfo(values.dtype).max + 1) if is_tabled else values
    for change in changes:
        results = change(results)
    if is_tabled:
        results = _looked_up(values, _narrowed(results))
    return _narrowed(results)


def _looked_up(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`take` first widens each index to 8 bytes. Those of a few rows stay in the CPU's cache, which halves its time."""
    results = np.empty(values.shape, table.dtype)
    for start in range(0, len(values), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        table.take(values[rows], out=results[rows], mode="wrap")
    return results


def _narrowed(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    if values.dtype == np.uint8:
        return values
    most = values.max()
    if values.min() < 0 or most >= 1 << 16:
        return values.astype(np.int32, copy=False)
    return values.astype(np.uint8 if most < 1 << 8 else np.uint16, copy=False)
