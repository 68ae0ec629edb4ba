"""The metadata that a `to_torch` item has beside its fields, for mapping predictions back to the original picture."""

import copy
import functools
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from imgpack.dataset.view import View
from imgpack.errors import OptionError, require

OF_THE_SOURCE = ("image_id", "orig_size")
METADATA = (*OF_THE_SOURCE, "size", "bounds", "matrix")  # only a recipe knows the last two
CORNERS = "corners"  # the boxes as x1, y1, x2, y2, where a transform gives `boxes` another form


class ItemDict(dict[str, Any]):
    """An item's fields, with metadata that can be looked up by name but is not among its keys.

    Programs stack every entry of an item, or pass all of them to a model, so a further key would break them.
    """

    def __init__(self, entries: Any = (), metadata: Mapping[str, Any] | None = None) -> None:
        super().__init__(entries)
        self._metadata = metadata or {}  # as arrays: every tensor that leaves a worker takes a file descriptor
        _extend_default_collation()

    def __missing__(self, name: str) -> Any:
        return as_tensors(self._metadata[name])

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._metadata

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def copy(self) -> "ItemDict":
        return ItemDict(self, self._metadata)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "ItemDict":
        return ItemDict(*copy.deepcopy((dict(self), self._metadata), memo))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Only the fields are pickled, as an OrderedDict, which `torch.load` accepts."""
        return OrderedDict, (), None, None, iter(self.items())


ForkingPickler.register(ItemDict, lambda item: (ItemDict, (dict(item), item._metadata)))


@functools.cache
def _extend_default_collation() -> None:
    """Without this, torch would build the batch from a copy of the first item, with that item's metadata."""
    collation = require("torch.utils.data._utils.collate", "torch", "to_torch")

    def collate(items: Sequence[ItemDict], **options: Any) -> Any:
        return collation.collate(list(map(dict, items)), **options)

    collation.default_collate_fn_map[ItemDict] = collate


def as_tensors(metadata: Any) -> Any:
    """Converts an array, or a list with an array for each view. An image id stays as it is."""
    if isinstance(metadata, list):
        return list(map(as_tensors, metadata))
    return require("torch", "torch", "to_torch").from_numpy(metadata) if isinstance(metadata, np.ndarray) else metadata


def split_choice(
    chosen: Sequence[str] | None, parts: Collection[str], known: Collection[str]
) -> tuple[list[str] | None, list[str]]:
    """Splits `to_torch`'s `fields` into the dataset's own parts and metadata. If both have a name, the part wins."""
    if chosen is None:
        return None, []
    names = [chosen] if isinstance(chosen, str) else list(chosen)
    metadata = [name for name in names if name in METADATA and name not in parts]
    if unknown := [name for name in metadata if name not in known]:
        raise OptionError(f"Items have no {unknown[0]!r} under this transform, only under a recipe. Give a recipe.")
    return [name for name in names if name not in metadata], metadata


def image_ids(view: View, indices: np.ndarray) -> list[Any]:
    """Each sample's `image_id` from its extras, or its index if it has none."""
    given = (extras.get("image_id") for extras in view.extras(indices))
    return [index if own is None else own for own, index in zip(given, indices.tolist(), strict=True)]
