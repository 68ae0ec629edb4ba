"""What the loader yields."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from imgpack.augment.plan import Plan
from imgpack.dataset import Dataset, View, view_of
from imgpack.errors import OptionError, check_at_least, check_choice, require
from imgpack.loader.coverage import covered_pixels, image_bounds, picture_bounds

if TYPE_CHECKING:
    import torch


class Provenance:
    """What a batch was made from. It is not a dataclass or a tuple, because trainers would copy all their contents."""

    def __init__(self, view: Any, plans: Sequence[Plan], kept: Any, is_reshaped: bool = False) -> None:
        self.view = view
        self.plans = plans
        self.kept = kept  # the batch's places among the samples that were planned
        self.is_reshaped = is_reshaped  # by the loader's `layout` or `fixed_shapes`


# A dataclass, because that is how Lightning and FSDP find the tensors that they cast to the model's precision.
@dataclasses.dataclass(init=False, repr=False, eq=False)
class Batch:
    """What a Loader yields. It unpacks as `images, labels`. With `output="numpy"` its tensors are arrays."""

    images: "torch.Tensor | list[torch.Tensor]"  # N x 3 x H x W; a list of those if the loader has several recipes
    labels: "torch.Tensor | None"  # int64 classes (N), or float32 targets (N or N x K)
    indices: "torch.Tensor"  # into the dataset as it was given; always on the CPU
    valid: "torch.Tensor"  # false for padding
    fields: Any  # boxes, masks and the like, by name. This and all that follow are lists too, with several recipes
    _provenance: Provenance

    def __init__(
        self,
        images: Any,
        labels: Any,
        indices: Any,
        valid: Any,
        dataset: Dataset | View | None = None,
        fields: Any = None,
        plans: Sequence[Plan] = (),
        kept: Any = slice(None),
        *,
        view: Dataset | View | None = None,
        _provenance: Provenance | None = None,  # from dataclasses.replace
    ) -> None:
        """`indices` point into `dataset`, for which `view` is another name."""
        given = view if dataset is None else dataset
        view = view_of(given) if isinstance(given, Dataset) else given
        self.images = images
        self.labels = labels
        self.indices = indices
        self.valid = valid
        self.fields = fields or {}
        self._provenance = _provenance or Provenance(view, plans, kept)

    @property
    def matrices(self) -> Any:
        """N x 3 x 3: from (x, y, 1) on each upright source picture to the same point of the image.

        Where a pack shrank the picture, they lead from the original.
        """
        return self._by_recipe(map(self._matrices, self._provenance.plans))

    @property
    def sizes(self) -> Any:
        """N x 2: each picture's height and width, without what PadToBatch added."""
        return self._by_recipe(map(self._sizes, self._provenance.plans))

    @property
    def pixel_mask(self) -> Any:
        """N x H x W: false where a step filled in pixels that are of no picture, as padding and rotations do."""
        return self._by_recipe(map(self._pixel_mask, self._provenance.plans))

    def targets(
        self,
        style: Literal["torchvision", "transformers", "detr", "ultralytics"],
        crowds: bool = True,
        *,
        mask_ratio: int = 4,
        overlap_mask: bool = True,
    ) -> Any:
        """The objects, as that library's models take them. Without `crowds`, those marked `iscrowd` are left out.

        "detr" is "transformers" for a model that goes by `pixel_mask`: boxes are shares of the picture alone.
        mask_ratio, overlap_mask: For "ultralytics", as its arguments of those names.
        """
        torch = require("torch", "torch", "batch.targets")
        from imgpack.loader.targets import STYLES, RecipeOutput, objects_by_picture

        check_choice("style", style, tuple(STYLES))
        if self.images is None:
            raise OptionError("targets go with pictures, and this batch's loader has images=False.")
        if self._provenance.is_reshaped:
            raise OptionError("targets are for torch's models, and need a loader without layout or fixed_shapes.")
        check_at_least("mask_ratio", mask_ratio, 1)
        if style != "ultralytics" and (mask_ratio != 4 or not overlap_mask):
            raise OptionError(f'mask_ratio and overlap_mask are for "ultralytics", not {style!r}. Leave them out.')
        options = {"mask_ratio": mask_ratio, "overlap_mask": overlap_mask} if style == "ultralytics" else {}
        image_ids = self.extras.get("image_id") or self.indices.tolist()

        bounds = picture_bounds if style == "detr" else image_bounds

        def of_recipe(images: Any, fields: dict[str, Any], plan: Plan) -> Any:
            if "boxes" in fields and (corners := self._corners(plan)):  # each style starts from corners
                fields = fields | {"boxes": corners}
            objects = objects_by_picture(fields, self._provenance.view.fields.objects, crowds)
            frames = torch.as_tensor(self._like_valid(bounds(plan, self._provenance.kept)))
            source_sizes = torch.as_tensor(self._source_sizes(plan))
            return STYLES[style](
                RecipeOutput(torch.as_tensor(images), objects, frames, source_sizes, image_ids), **options
            )

        if isinstance(self.images, list):
            return list(map(of_recipe, self.images, self.fields, self._provenance.plans))
        return of_recipe(self.images, self.fields, *self._provenance.plans)

    @cached_property
    def keys(self) -> list[str]:
        """Each sample's path in the source."""
        return self._provenance.view.keys(np.asarray(self.indices))

    @cached_property
    def extras(self) -> dict[str, list[Any]]:
        """Each extra column's values, with None where a sample lacks one."""
        rows = self._provenance.view.extras(np.asarray(self.indices))
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names}

    def to(self, device: "str | int | torch.device", non_blocking: bool = False) -> "Batch":
        """The batch with images, labels, fields and `valid` on `device`. Lightning calls this."""

        def move(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: move(each) for name, each in value.items()}
            if isinstance(value, list):
                return list(map(move, value))
            return value if value is None or isinstance(value, str) else value.to(device, non_blocking=non_blocking)

        moved = copy.copy(self)
        for name in ("images", "labels", "valid", "fields"):
            setattr(moved, name, move(getattr(self, name)))
        return moved

    def __iter__(self) -> Iterator[Any]:
        return iter((self.images, self.labels))

    def __getitem__(self, index: int) -> Any:
        return (self.images, self.labels)[index]

    def __repr__(self) -> str:
        return f"<Batch of {len(self.indices)}>"

    def _by_recipe(self, values: Iterable[Any]) -> Any:
        if self.images is None:
            raise OptionError("This batch has no pictures, since its loader has images=False.")
        return list(values) if isinstance(self.images, list) else next(iter(values))

    def _original_sizes(self, plan: Plan) -> np.ndarray:
        """Each picture's width and height, before any pack shrank it."""
        stored = plan.own_sizes[self._provenance.kept]
        originals = self._provenance.view.original_sizes(np.asarray(self.indices))
        sizes = [original or size for original, size in zip(originals, stored.tolist(), strict=True)]
        return np.array(sizes, stored.dtype).reshape(-1, 2)

    def _source_sizes(self, plan: Plan) -> Any:
        return self._like_valid(self._original_sizes(plan)[:, ::-1].copy())

    def _corners(self, plan: Plan) -> list[Any] | None:
        """The boxes as x1, y1, x2, y2, if the recipe gives them another form."""
        if plan.box_format == "XYXY" or not plan.objects:
            return None
        return [self._like_valid(plan.objects[plan.objects.span(at)].columns["boxes"]) for at in self._provenance.kept]

    def _matrices(self, plan: Plan) -> Any:
        kept = self._provenance.kept
        own_routes = np.searchsorted(plan.routes.owners, np.arange(len(plan.sizes)))
        matrices = plan.routes.whole_matrices[own_routes][kept]
        matrices[:, :, :2] *= (plan.own_sizes[kept] / self._original_sizes(plan))[:, None]
        return self._like_valid(matrices.astype(np.float32))

    def _sizes(self, plan: Plan) -> Any:
        return self._tensor((plan.sizes if plan.unpadded_sizes is None else plan.unpadded_sizes)[:, ::-1])

    def _pixel_mask(self, plan: Plan) -> Any:
        images, places = np.unique(self._provenance.kept, return_inverse=True)  # padding repeats an image
        covered = covered_pixels(plan, images)
        return self._like_valid(covered if len(images) == len(places) else covered[places])

    def _tensor(self, planned: np.ndarray) -> Any:
        """Takes the batch's rows from an array that has a row for each planned sample."""
        return self._like_valid(planned[self._provenance.kept].copy())

    def _like_valid(self, array: np.ndarray) -> Any:
        if isinstance(self.valid, np.ndarray):
            return array
        import torch

        return torch.from_numpy(array).to(self.valid.device)


def geometry_by_recipe(batch: Batch) -> Iterator[tuple[dict[str, Any], list[Any] | None]]:
    """For each recipe: the geometry that `to_torch` items carry, and the corners of boxes in another format."""
    for plan in batch._provenance.plans:
        geometry = {
            "orig_size": batch._source_sizes(plan),
            "size": batch._sizes(plan),
            "bounds": batch._like_valid(picture_bounds(plan, batch._provenance.kept)),
            "matrix": batch._matrices(plan),
        }
        yield geometry, batch._corners(plan)
