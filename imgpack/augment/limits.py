"""How a step says which fields it cannot carry. The loader refuses the step if any of those are loaded."""

from collections.abc import Callable
from typing import NamedTuple

from imgpack.fields import Array, Captions, Field, Mask, Objects, Outlines, Pair

# A kind stands for all the parts of such a field, and "kind.part" for one of them.
ANY_FIELD = "*"
BOXES = f"{Objects.kind}.boxes"
KEYPOINTS = f"{Objects.kind}.keypoints"
OF_ONE_PICTURE = (Captions.kind, Array.kind)  # which are wrong once pictures are combined
MASKS = (Mask.kind, Outlines.kind)
OF_OBJECTS = (Objects.kind, Outlines.kind)
PLACED = (BOXES, KEYPOINTS, *MASKS, Pair.kind)  # which are wrong once pixels move without them
TO_TORCH = "Give the transform as it is to `to_torch`"  # the remedy for another library's transform


def is_of(kinds: tuple[str, ...], field: Field, part: str) -> bool:
    return any(name in kinds for name in (ANY_FIELD, field.kind, f"{field.kind}.{part}"))


class Limit(NamedTuple):
    step: str  # as the user knows it
    kinds: tuple[str, ...]
    cause: str = ""
    remedy: str = "Leave the step out"
    holds: Callable[[], bool] | None = None  # tests whether the limit applies; run only if such a field is loaded

    def refusal(self, parts: list[str]) -> str:
        cause = f": {self.cause}" if self.cause else ""
        remedy = f"{self.remedy}, or name only other fields with `fields=[...]`."
        return f"{self.step} cannot carry {', '.join(parts)}{cause}. {remedy}"
