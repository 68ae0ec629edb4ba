"""Ultralytics' trainers and validators, for packs and all else that `imgpack.open` takes. See docs/ultralytics.md.

    YOLO("yolo11n.yaml").train(trainer=DetectionTrainer, data="packed")
    YOLO("best.pt").val(validator=DetectionValidator, data="packed")

Ultralytics is licensed under the AGPL, and is imported only when one of these classes is.
"""

import importlib
from typing import TYPE_CHECKING, Any

from imgpack.errors import require

if TYPE_CHECKING:
    from imgpack.adapters.ultralytics.trainers import DetectionTrainer, PoseTrainer, SegmentationTrainer
    from imgpack.adapters.ultralytics.validators import DetectionValidator, PoseValidator, SegmentationValidator

__all__ = [
    "DetectionTrainer",
    "DetectionValidator",
    "PoseTrainer",
    "PoseValidator",
    "SegmentationTrainer",
    "SegmentationValidator",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("ultralytics", "ultralytics", name)
    module = "trainers" if name.endswith("Trainer") else "validators"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
