"""What `Dataset.to_torch` returns for a recipe: the loader's fast path, for torch's own DataLoader to drive."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from imgpack import hashing
from imgpack.augment import ops
from imgpack.augment.plan import UnfitImage
from imgpack.augment.recipe import Recipe, draw_plan, outline
from imgpack.augment.scaling import AspectBuckets
from imgpack.dataset import Dataset, view_of
from imgpack.dataset.map_style import MapDataset, Names
from imgpack.dataset.view import Indices
from imgpack.errors import OptionError, warn
from imgpack.fields import grid_of
from imgpack.loader.batch import Batch
from imgpack.loader.checks import check_dataset, hint_at_index
from imgpack.loader.maker import Maker, Making

_UNLIKE_SIZES = np.array([(32768, 32768), (49152, 24576), (24576, 40960)] * 8)  # that every crop fits


class RecipeDataset(MapDataset):
    def __init__(
        self, dataset: Dataset, recipe: Recipe | Sequence[Recipe], fields: Sequence[str] | None, names: Names
    ) -> None:
        check_dataset(dataset)
        super().__init__(dataset, recipe, (), [], names)
        self._fields = fields
        self._maker: Maker | None = None
        self._outlined: tuple[Any, list[ops.Op]] = None, []  # a transform, and what it does
        self._maker_of_transform()
        hint_at_index(view_of(dataset))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "dataset" and value is not getattr(self, name, value):
            raise OptionError("The dataset cannot be changed here. Call to_torch on the other dataset.")
        super().__setattr__(name, value)

    def __getitem__(self, index: int) -> Any:
        if any(isinstance(op, ops.Blend | ops.Tiles) for op in self._ops()):
            cause = "One sample at a time, as ConcatDataset asks for them, has no others for MixUp, CutMix or Mosaic"
            warn(f"{cause}. Join sources with imgpack.open([a, b]).")
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Indices) -> list[Any]:
        """A DataLoader asks for a whole batch."""
        self.freeze_in_a_worker()
        maker, chosen = self._maker_of_transform(), view_of(self.dataset).checked(indices)
        if len(chosen) == 0:
            return []
        # Ranks are often seeded alike, so the samples have a say too.
        key = hashing.derive(int(torch.randint(2**62, (), device="cpu")), int(chosen[0]))
        groups = np.split(np.arange(len(chosen)), 1 if self._has_one_size else len(chosen))
        tasks = [maker.usable_pool().submit(maker.request(chosen[group], group, key)) for group in groups]
        items = []
        for task, group in zip(tasks, groups, strict=True):
            items += self._items(maker.batch(task, chosen[group], np.ones(len(group), bool), []))
        return items

    def _maker_of_transform(self) -> Maker:
        """`transform` may be set anew, as ImageFolder's may. A worker is one of several, so it has one thread."""
        is_own = any(isinstance(op, ops.Call) for op in self._ops())  # which may draw from the global generators
        threads = 1 if is_own or torch.utils.data.get_worker_info() else None
        if not self._maker or self._maker.recipe is not self.transform or self._maker.how.threads != threads:
            how = Making(self._fields, threads=threads, prefetch=1)
            self._maker = Maker(view_of(self.dataset), self.transform, 1, how)
            grid = grid_of(self._maker.setup.store.fields)
            self._has_one_size = all(_has_one_size(each, grid) for each in self._maker.setup.recipes)
        return self._maker

    def _ops(self) -> list[ops.Op]:
        if self._outlined[0] is not self.transform:
            recipes = self.transform if isinstance(self.transform, Sequence) else [self.transform]
            plans = [outline(recipe) for recipe in recipes if isinstance(recipe, Recipe)]
            self._outlined = self.transform, [op for plan in plans for op in (*plan.ops, *plan.finishing)]
        return self._outlined[1]

    def _items(self, batch: Batch) -> list[Any]:
        count = len(batch.indices)
        if batch.labels is None:
            labels = [None] * count
        else:
            labels = batch.labels.tolist() if batch.labels.dtype == torch.int64 else batch.labels.unbind()
        if isinstance(batch.images, list):
            images = _by_sample(batch.images)
            columns = {name: _by_sample(view[name] for view in batch.fields) for name in batch.fields[0]}
        else:
            images, columns = list(batch.images), batch.fields
        targets = [{name: values[at] for name, values in columns.items()} for at in range(count)]
        return list(map(self.item, images, labels, targets))


def _by_sample(views: Iterable[Any]) -> list[Any]:
    return list(map(list, zip(*views, strict=True)))


def _has_one_size(recipe: Recipe, grid: int) -> bool:
    """If not, images are made one at a time, for a `collate_fn` to put together."""
    if any(isinstance(step, AspectBuckets) for step in recipe.steps):
        raise OptionError("AspectBuckets chooses each batch's samples, which a DataLoader does itself. Use a Loader.")
    try:
        sizes = draw_plan(recipe, 0, np.arange(len(_UNLIKE_SIZES)), _UNLIKE_SIZES * grid, grid).sizes
    except UnfitImage:  # a mix of images needs them alike
        return True
    return bool((sizes == sizes[0]).all())
