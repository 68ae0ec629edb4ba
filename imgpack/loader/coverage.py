"""Which pixels of a batch's images show a picture, and which are fill."""

import numpy as np

from imgpack.augment.plan import Plan


def covered_pixels(plan: Plan, images: np.ndarray) -> np.ndarray:
    """N x H x W, for these images of the plan. It agrees with the batch's masks to the pixel."""
    from imgpack.fields.nearest import mark_covered

    width, height = plan.sizes[0]
    covered = np.zeros((len(images), height, width), np.uint8)
    mark_covered(plan.routes.to_images(images), covered)
    return covered.view(bool)


def image_bounds(plan: Plan, images: np.ndarray) -> np.ndarray:
    """N x 4: x1, y1, x2, y2 of each whole image."""
    return np.hstack([np.zeros_like(plan.sizes), plan.sizes])[images]


def picture_bounds(plan: Plan, images: np.ndarray) -> np.ndarray:
    """The same for the box around its covered pixels. An image with none keeps its own bounds."""
    covered = covered_pixels(plan, images)
    spans = covered.max(axis=1), covered.max(axis=2)  # of columns, and of rows
    starts = [span.argmax(axis=1) for span in spans]
    ends = [span.shape[1] - span[:, ::-1].argmax(axis=1) for span in spans]
    return np.column_stack([*starts, *ends])
