"""When a loader is made: refuses what could not work or would quietly come out wrong, and names what is slow."""

import functools
from typing import Any

import numpy as np

from imgpack.augment.limits import OF_ONE_PICTURE, Limit, is_of
from imgpack.augment.recipe import Recipe, outline, picks_of
from imgpack.dataset import Dataset, FieldStore, View, view_of
from imgpack.errors import OptionError, check_choice, require, warn
from imgpack.fields import OUTLINES, grid_of

# A folder below both limits loads in seconds, even without an index.
_LARGE_COUNT = 5000
_LARGE_BYTES = 10**9
_KEYS_LOOKED_AT = 64
_OF_IMAGES = ("backend", "cut", "dct_scaling", "layout", "bands")


def check_dataset(dataset: Dataset) -> None:
    if not isinstance(dataset, Dataset):
        raise OptionError(f"Expected a Dataset, not {type(dataset).__name__}. Open the data with imgpack.open.")
    if len(dataset) == 0:
        raise OptionError(f"{view_of(dataset).path}: the dataset is empty. Check the subset or filter.")


def check_recipes(recipes: tuple[Recipe, ...], backend: str, process: bool) -> None:
    check_choice("backend", backend, ("cpu", "dali"))
    if not recipes or not all(isinstance(recipe, Recipe) for recipe in recipes):
        remedy = "Wrap steps in augment.Recipe([...]), or convert a transform with augment.from_transform."
        raise OptionError(f"Expected a Recipe, or a list of them for views. {remedy}")
    ops = [op for recipe in recipes for op in outline(recipe).all_ops]
    if len(recipes) > 1 and any(op.mixes_labels for op in ops):
        raise OptionError("Views share one set of labels, so they cannot be mixed. Leave out MixUp and CutMix.")
    if len({picks_of(recipe) for recipe in recipes} - {(0,)}) > 1:
        raise OptionError("Views share their partners. Give each yolo the same mosaic, mixup and copy_paste.")
    if backend == "dali":
        if process or any(op.runs_python for op in ops):
            raise OptionError("Your own functions, and process=True, need backend='cpu'.")
        require("nvidia.dali", "dali", "The DALI back end")


def hint_at_index(view: View) -> None:
    source = view.source
    if source.format != "folder" or source.is_remote or source.column("decoder") is not None:
        return
    if len(view) >= _LARGE_COUNT or view.values("size").sum() >= _LARGE_BYTES:
        keys = view.keys(np.linspace(0, len(view) - 1, _KEYS_LOOKED_AT).astype(int))
        if 4 * sum(key.lower().endswith((".jpg", ".jpeg")) for key in keys) > len(keys):
            _hint_once(source.path)


@functools.cache
def _hint_once(path: str) -> None:
    remedy = "Run `imgpack index` on it once, which leaves the folder as it is; or pack it."
    warn(f"{path}: it has no index, so its JPEGs are decoded whole, which is up to three times as slow. {remedy}")


def parts_without_images(view: View, parts: list[str], recipe: object, options: Any) -> list[str]:
    """Those of `parts` that need no picture. `options` are the `BatchOptions`."""
    given = [name for name in _OF_IMAGES if getattr(options, name) != options._field_defaults[name]]
    if recipe is not None or given:
        raise OptionError(f"With images=False there is no picture for {(given or ['a recipe'])[0]}. Leave it out.")
    unmoved = [field.name for field in view.fields.fields if field.kind in OF_ONE_PICTURE]
    moved = [part for part in parts if part not in unmoved]
    if moved and options.fields is not None:
        raise OptionError(f"{moved[0]!r} goes with the picture, so images=False cannot load it. Leave it out.")
    return [part for part in parts if part in unmoved]


def fields_to_load(view: View, parts: list[str], recipes: tuple[Recipe, ...], on_error: str) -> FieldStore:
    """The fields that hold these parts, and any boxes and outlines that the recipes' steps need."""
    plans = list(map(outline, recipes))
    wanted = set(parts)
    steps = [plan.needs_outlines for plan in plans if plan.needs_outlines]
    if steps and OUTLINES not in view.fields.parts:
        raise OptionError(f"{steps[0]} goes by the objects' outlines, and {view.path} has none. Leave it out.")
    if any(plan.needs_objects for plan in plans):
        if not view.fields.objects:
            raise OptionError(f"RandomIoUCrop goes by boxes, and {view.path} has none. Use RandomResizedCrop.")
        wanted.add("boxes")
    if any(plan.reads_outlines for plan in plans) and view.fields.needed_for(wanted).objects:
        wanted.add(OUTLINES)
    store = view.fields.needed_for(wanted)
    for recipe in recipes:
        _check_carries(recipe, view, store, parts, on_error)
    return store


def _check_carries(recipe: Recipe, view: View, store: FieldStore, parts: list[str], on_error: str) -> None:
    plan = outline(recipe, grid_of(store.fields))
    for limit in plan.limits:
        _check_limit(limit, store, parts)
    if plan.may_mirror and store.objects and store.objects.mirrored is None and "keypoints" in parts:
        cause = "it is not known which of its keypoints swap in a mirror, so a flip would confuse left and right"
        remedy = "Leave flips out; or say which, with flip_idx in data.yaml or `left` and `right` in COCO's names."
        raise OptionError(f"{view.path}: {cause}. {remedy}")
    if plan.gathers:
        if view.labels_at(slice(0)).exist:
            raise OptionError(
                "A Mosaic, as in yolo, cannot carry labels of whole images. Leave it out, or open with no_labels=True."
            )
        if on_error == "skip":
            raise OptionError("With Mosaic a damaged image is part of other samples too. Give on_error='fail'.")
    masks = [mask.name for mask in view.fields.masks]
    if isinstance(recipe.mask_fill, dict) and (unknown := recipe.mask_fill.keys() - set(masks)):
        raise OptionError(f"mask_fill names {min(unknown)!r}, which is no mask of {view.path}. Check the name.")


def _check_limit(limit: Limit, store: FieldStore, parts: list[str]) -> None:
    owners = {part: field for field in store.fields for part in field.parts}
    refused = [part for part in parts if is_of(limit.kinds, owners[part], part)]
    if refused and (limit.holds is None or limit.holds()):
        raise OptionError(limit.refusal(refused))
