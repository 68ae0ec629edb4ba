"""What `Dataset.to_torch` returns for a recipe: the loader's fast path, for torch's own DataLoader to drive."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from imgpack import hashing
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe, has_one_size, outline
from imgpack.augment.scaling import AspectBuckets, PadToBatch
from imgpack.dataset import Dataset, view_of
from imgpack.dataset.items import CORNERS, METADATA, image_ids, split_choice
from imgpack.dataset.map_style import MapDataset, Names
from imgpack.dataset.view import Indices
from imgpack.errors import OptionError, warn
from imgpack.fields import PaintedField, Pair, grid_of
from imgpack.loader.batch import Batch, geometry_by_recipe
from imgpack.loader.batch_maker import BatchMaker, BatchOptions
from imgpack.loader.checks import check_dataset, hint_at_index
from imgpack.loader.item_image import ItemImage
from imgpack.loader.tracks import IMAGES


class RecipeDataset(MapDataset):
    _made_for: Any = None  # the transform that `_maker` was built for

    def __init__(
        self, dataset: Dataset, recipe: Recipe | Sequence[Recipe], fields: Sequence[str] | None, names: Names
    ) -> None:
        check_dataset(dataset)
        super().__init__(dataset, recipe, fields, names)
        self._maker: BatchMaker | None = None
        self._outlined: tuple[Any, list[Plan]] = None, []  # a transform, and what it does
        self._maker_of_transform()
        hint_at_index(view_of(dataset))

    def _choose(self, fields: Sequence[str] | None) -> None:
        self._fields, self._asked = split_choice(fields, view_of(self.dataset).fields.parts, METADATA)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "dataset" and value is not getattr(self, name, value):
            raise OptionError("The dataset cannot be changed here. Call to_torch on the other dataset.")
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Drops what an earlier release cached about the transform, since that has another form."""
        vars(self).update(state, _outlined=(None, []))
        if not isinstance(self._maker, BatchMaker):
            self._maker = None

    def __getitem__(self, index: int) -> Any:
        if any(plan.needs_batch for plan in self._plans()):
            cause = "One sample at a time, as ConcatDataset asks for them, has no others for MixUp, CutMix or Mosaic"
            warn(f"{cause}. Join sources with imgpack.open([a, b]).")
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Indices) -> list[Any]:
        """A DataLoader asks for a whole batch."""
        self.freeze_in_a_worker()
        maker = self._maker_of_transform()
        chosen = view_of(self.dataset).checked(indices)
        if len(chosen) == 0:
            return []
        # Ranks often have the same torch seed, so the first sample's index goes into the key too.
        key = hashing.derive(int(torch.randint(2**62, (), device="cpu")), int(chosen[0]))
        groups = np.split(np.arange(len(chosen)), 1 if self._makes_batches else len(chosen))
        tickets = [maker.submit([(chosen[group], group)], key)[0] for group in groups]
        items = []
        for ticket in tickets:
            items += self._items(maker.batch(ticket, np.ones(len(ticket.indices), bool), []))
        return items

    def _maker_of_transform(self) -> BatchMaker:
        """`transform` can be reassigned, as in ImageFolder.

        A DataLoader's worker is one of several, so gets one thread.
        """
        # The user's own functions may draw from the global generators.
        is_own = any(op.runs_python for plan in self._plans() for op in plan.ops)
        threads = 1 if is_own or torch.utils.data.get_worker_info() else None
        if not self._maker or self._made_for is not self.transform or self._maker.options.threads != threads:
            self._maker = self._new_maker(BatchOptions(self._fields, threads=threads, prefetch=1))
            self._made_for = self.transform
        return self._maker

    def _new_maker(self, options: BatchOptions) -> BatchMaker:
        """Images whose sizes vary are made one at a time, unless they take pixels from each other."""
        view = view_of(self.dataset)
        maker = BatchMaker(view, self.transform, 1, options)
        recipes = maker.spec.recipes
        sizes_vary = [not _makes_one_array(recipe, grid_of(maker.spec.store.fields)) for recipe in recipes]
        self._makes_batches = not any(sizes_vary) or any(plan.needs_batch for plan in self._plans())
        # A batch is one array, so such images are padded for it and cut out again. MixUp needs them alike anyway.
        self._padded_recipes = [
            at
            for at, plan in enumerate(self._plans())
            if self._makes_batches and sizes_vary[at] and not any(op.needs_batch for op in plan.finishing)
        ]
        if not self._padded_recipes:
            return maker
        padded = [_padded(recipe) if at in self._padded_recipes else recipe for at, recipe in enumerate(recipes)]
        return BatchMaker(view, padded if isinstance(self.transform, Sequence) else padded[0], 1, options)

    def _plans(self) -> list[Plan]:
        if self._outlined[0] is not self.transform:
            recipes = self.transform if isinstance(self.transform, Sequence) else [self.transform]
            self._outlined = self.transform, [outline(recipe) for recipe in recipes if isinstance(recipe, Recipe)]
        return self._outlined[1]

    def _items(self, batch: Batch) -> list[Any]:
        count = len(batch.indices)
        if batch.labels is None:
            labels = [None] * count
        else:
            labels = batch.labels.tolist() if batch.labels.dtype == torch.int64 else batch.labels.unbind()
        are_several = isinstance(batch.images, list)
        by_recipe = [self._split(batch, at) for at in range(len(batch.images) if are_several else 1)]
        targets = _by_sample(by_recipe, are_several)
        images = [target.pop(IMAGES) for target in targets]
        if not (targets[0] or self._asked):
            return list(map(self.item, images, labels, targets))
        return list(map(self.item, images, labels, targets, _by_sample(self._metadata(batch), are_several)))

    def _metadata(self, batch: Batch) -> list[dict[str, list[Any]]]:
        """For each recipe, with an entry for each sample."""
        ids = image_ids(view_of(self.dataset), np.asarray(batch.indices))
        by_recipe = []
        for geometry, corners in geometry_by_recipe(batch):
            columns = {"image_id": ids} | {name: list(values.numpy()) for name, values in geometry.items()}
            by_recipe.append(columns if corners is None else columns | {CORNERS: [boxes.numpy() for boxes in corners]})
        return by_recipe

    def _split(self, batch: Batch, recipe_number: int) -> dict[str, list[Any]]:
        """One recipe's images and fields, each as a list with an entry for each sample."""

        def of_recipe(value: Any) -> Any:
            return value[recipe_number] if isinstance(batch.images, list) else value

        assert self._maker
        spec = self._maker.spec
        columns = {name: list(values) for name, values in of_recipe(batch.fields).items()}
        columns[IMAGES] = list(of_recipe(batch.images))
        pictures = [IMAGES, *(field.name for field in spec.store.fields if isinstance(field, Pair))]
        if recipe_number in self._padded_recipes:
            shares = of_recipe(batch.sizes).numpy() / of_recipe(batch.images).shape[2:]
            for name in (*pictures, *(field.name for field in spec.store.fields if isinstance(field, PaintedField))):
                columns[name] = list(map(_top_left, columns[name], shares))
        if spec.recipes[recipe_number].channels_last or torch.utils.data.get_worker_info():
            for name in pictures:
                columns[name] = [image.as_subclass(ItemImage) for image in columns[name]]
        return columns


def _padded(recipe: Recipe) -> Recipe:
    output = {"dtype": recipe.dtype, "channels_last": recipe.channels_last, "mask_fill": recipe.mask_fill}
    return Recipe([*recipe.steps, PadToBatch(1)], **output)  # type: ignore[arg-type]


def _top_left(pixels: torch.Tensor, shares: np.ndarray) -> torch.Tensor:
    """Crops to the top left. `shares` has the fractions of the height and the width to keep."""
    height, width = np.rint(shares * pixels.shape[-2:]).astype(int).tolist()
    return pixels[..., :height, :width].clone()


def _by_sample(by_recipe: list[dict[str, list[Any]]], are_several: bool) -> list[dict[str, Any]]:
    """From each recipe's columns to a dict for each sample. If there `are_several` recipes, each value is a list."""
    columns = by_recipe[0]
    if are_several:
        shared = [name for name in columns if all(name in each for each in by_recipe)]
        columns = {name: list(map(list, zip(*(each[name] for each in by_recipe), strict=True))) for name in shared}
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _makes_one_array(recipe: Recipe, grid: int) -> bool:
    if any(isinstance(step, AspectBuckets) for step in recipe.steps):
        raise OptionError("AspectBuckets chooses each batch's samples, which a DataLoader does itself. Use a Loader.")
    return outline(recipe).unpadded_sizes is not None or has_one_size(recipe, grid)
