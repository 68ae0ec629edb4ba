"""What lies beyond an image's edge."""

from imgpack.images.regions import CONSTANT, EDGE, SYMMETRIC
from imgpack.kernels.helpers import inline


@inline
def padded_source(at: int, size: int, mode: int) -> int:
    """The pixel that padding shows at `at`, or -1 for the fill."""
    if 0 <= at < size:
        return at
    if mode == CONSTANT:
        return -1
    if mode != EDGE:
        repeated = int(mode == SYMMETRIC)
        at = -at - repeated if at < 0 else 2 * (size - 1) + repeated - at
    return min(max(at, 0), size - 1)
