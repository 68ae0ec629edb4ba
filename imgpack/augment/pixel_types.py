"""The types of a batch's pixels, as NumPy holds them."""

import numpy as np

BFLOAT16_BITS = np.dtype(np.uint16)  # NumPy lacks bfloat16, so an array has its bits


def as_type(values: np.ndarray, name: str) -> np.ndarray:
    """Converts float32 values to the type with this name."""
    if name != "bfloat16":
        return values.astype(name)
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(BFLOAT16_BITS)  # rounded to the nearest, ties to even
