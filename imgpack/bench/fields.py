"""Which of a source's fields every loader in the comparison is to load."""

from collections.abc import Sequence

from imgpack.augment import Recipe
from imgpack.augment.limits import is_of
from imgpack.augment.recipe import outline
from imgpack.bench.job import is_yolo
from imgpack.dataset import View
from imgpack.errors import OptionError
from imgpack.fields import Pair, array_fields


def chosen_fields(view: View, wanted: Sequence[str]) -> list[str]:
    """The fields to load. By default they are those that `Loader` loads, less those that the baselines cannot."""
    store = view.fields
    scaled = [field.name for field in store.fields if isinstance(field, Pair) and field.larger * field.smaller > 1]
    arrays = [field.name for field in array_fields(store.fields)]
    parts = store.chosen_parts(wanted or None, view.path)
    refused = [part for part in parts if part in (*scaled, *arrays, "keypoints")]
    if wanted and refused:
        raise OptionError(f"The baselines are not set up to load {refused[0]}. Leave it out of --fields.")
    if store.needed_for(parts).objects and not {"boxes", "labels"} <= set(parts):
        raise OptionError("Objects are compared with their boxes and labels. Add both to --fields.")
    return [part for part in parts if part not in refused]


def carried_fields(view: View, parts: list[str], recipe: Recipe, must_all: bool) -> list[str]:
    """The `parts` that the recipe's steps can transform. With `must_all`, any other part is an error."""
    if is_yolo(recipe) and "boxes" not in parts:
        raise OptionError(f"yolo is compared on boxes, and none of {view.path} are loaded. Choose another --recipe.")
    owners = {part: field for field in view.fields.fields for part in field.parts}
    for limit in outline(recipe).limits:
        refused = [part for part in parts if is_of(limit.kinds, owners[part], part)]
        if refused and (limit.holds is None or limit.holds()):
            if must_all:
                raise OptionError(f"{limit.step} cannot carry {', '.join(refused)}. Change --fields or --recipe.")
            kept = view.fields.without(refused).parts
            parts = [part for part in parts if part in kept]
    return parts
