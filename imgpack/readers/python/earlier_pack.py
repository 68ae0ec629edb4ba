"""The pack that items are appended to. It settles labels that the new items alone would leave unclear."""

from typing import Any, NamedTuple

import pyarrow as pa

from imgpack.dataset.index import labels_in
from imgpack.errors import ImgpackError
from imgpack.fields import FlagLabels, are_numbered, is_number


class EarlierPack(NamedTuple):
    classes: list[str]  # what the items' numbers mean, if nothing else says so
    mapped_classes: list[str]  # the pack's own, after any class maps
    index: pa.Table
    dropped: list[str]  # keys, which an append leaves out

    def takes_as_names(self, labels: list[Any]) -> bool:
        """Text such as "2" usually stands for a number. It is a name if the pack has classes with such names."""
        lists = (self.classes, self.mapped_classes)
        has_digits_as_names = any(any(map(is_number, names)) and not are_numbered(names) for names in lists)
        cells = [cell for label in labels for cell in (label if isinstance(label, list) else [label])]
        return has_digits_as_names and any(cells) and all(isinstance(cell, str | None) for cell in cells)

    def takes_as_sets(self, labels: list[Any]) -> bool:
        """Lists of at most one class look like single labels, but not to a multi-label pack."""
        return self._is_multi_label and all(isinstance(label, list) and len(label) <= 1 for label in labels)

    def check_width_of_flags(self, labels: list[Any], classes: list[str], path: str) -> None:
        """Rows of 0 and 1 need a column for each of `classes`, or the columns would get the wrong names."""
        are_flags = all(isinstance(label, list) and set(label) <= {0, 1} for label in labels)
        if not (self._is_multi_label and are_flags and classes):
            return
        widths = set(map(len, labels))
        if len(widths) == 1 and widths != {len(classes)}:
            cause = f"their labels have {widths.pop()} flags, but there are {len(classes)} classes before any map"
            raise ImgpackError(f"{path} cannot be appended: {cause}. Give a flag for each class, or lists of names.")

    @property
    def _is_multi_label(self) -> bool:
        return isinstance(labels_in(self.index["label"][:1], []), FlagLabels)
