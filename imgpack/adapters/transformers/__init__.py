"""Collators for the Hugging Face Trainer over items of `to_torch`, and COCO's results from a model's predictions."""

from imgpack.errors import require

require("torch", "torch", "imgpack.adapters.transformers")

from imgpack.adapters.transformers.coco import coco_results, coco_truth  # noqa: E402
from imgpack.adapters.transformers.detection import DetrCollator  # noqa: E402
from imgpack.adapters.transformers.segmentation import Mask2FormerCollator, SegformerCollator  # noqa: E402

__all__ = ["DetrCollator", "Mask2FormerCollator", "SegformerCollator", "coco_results", "coco_truth"]
