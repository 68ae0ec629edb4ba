"""Which pixels of a batch's images show a picture, and which are fill."""

import numpy as np

from imgpack.augment.pasting import pasted_at_the_end
from imgpack.augment.plan import Plan


def covered_pixels(plan: Plan, images: np.ndarray) -> np.ndarray:
    """N x H x W, for these images of the plan. It agrees with the batch's masks to the pixel."""
    from imgpack.fields.nearest import mark_covered

    width, height = plan.sizes[0]
    covered = np.zeros((len(images), height, width), np.uint8)
    is_pasted, shapes = pasted_at_the_end(plan)
    owners = np.where(is_pasted, -1, plan.routes.owners)  # so those routes lead to no image
    mark_covered(plan.routes._replace(owners=owners).to_images(images), covered)
    if shapes:
        covered |= shapes.stencils(images, plan.sizes[0]) > 0
    return covered.view(bool)


def image_bounds(plan: Plan, images: np.ndarray) -> np.ndarray:
    """N x 4: x1, y1, x2, y2 of each whole image."""
    return np.hstack([np.zeros_like(plan.sizes), plan.sizes])[images]


def picture_bounds(plan: Plan, images: np.ndarray) -> np.ndarray:
    """N x 4: the box around each image's covered pixels. An image with none gets its whole bounds."""
    covered = covered_pixels(plan, images)
    spans = covered.max(axis=1), covered.max(axis=2)  # of columns, and of rows
    starts = [span.argmax(axis=1) for span in spans]
    ends = [span.shape[1] - span[:, ::-1].argmax(axis=1) for span in spans]
    return np.column_stack([*starts, *ends])
