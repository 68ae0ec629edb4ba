"""torchvision's SanitizeBoundingBoxes drops an object's box, mask and label, and leaves its other values behind.

Those would then belong to other objects. So `to_torch` runs a transform with that step made to drop them all.
"""

import copy
import dataclasses
from collections.abc import Collection
from typing import Any

from imgpack.errors import require


@dataclasses.dataclass(frozen=True)
class _DroppingWholeObjects:
    sanitize: Any
    parts: Collection[str]  # that have a row for each object

    def __call__(self, *inputs: Any) -> Any:
        outputs = self.sanitize(*inputs)
        if len(inputs) != 2 or not isinstance(inputs[1], dict) or "boxes" not in inputs[1]:
            return outputs
        v2 = require("torchvision.transforms.v2", "torch", "to_torch")
        tv_tensors = require("torchvision.tv_tensors", "torch", "to_torch")
        before = inputs[1]
        after = outputs[1]
        if len(after["boxes"]) < len(before["boxes"]):
            least = {name: value for name, value in vars(self.sanitize).items() if name in ("min_size", "min_area")}
            _, kept = v2.functional.sanitize_bounding_boxes(before["boxes"], **least)
            for name, values in after.items():
                if name in self.parts and len(values) == len(kept):
                    is_typed = isinstance(values, tv_tensors.TVTensor)
                    after[name] = tv_tensors.wrap(values[kept], like=values) if is_typed else values[kept]
        return outputs


def dropping_whole_objects(transform: Any, parts: Collection[str]) -> Any:
    """Returns a copy whose SanitizeBoundingBoxes steps drop whole objects, or the transform itself if it has none."""
    if not type(transform).__module__.startswith("torchvision."):
        return transform  # it may keep a state, which a copy would lose
    if type(transform).__name__ == "SanitizeBoundingBoxes":
        return _DroppingWholeObjects(transform, parts)
    steps = getattr(transform, "transforms", ())  # of Compose and the other containers
    changed = [dropping_whole_objects(step, parts) for step in steps]
    if all(new is old for new, old in zip(changed, steps, strict=True)):
        return transform
    container = copy.copy(transform)
    vars(container)["transforms"] = changed
    return container
