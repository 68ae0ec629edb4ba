"""Checks the values that a user gives, and writes them down as they come. Such a *draft* is in any order."""

import contextlib
import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.manifest import Manifest
from imgpack.errors import DamagedError, ImageError, ImgpackError, OptionError
from imgpack.fields import Array, Captions, Field, Mask
from imgpack.fields.arrays import TypedValues, is_array
from imgpack.images import Frame, frame_of
from imgpack.options import FIELD_NAMES, OpenOptions, check_field_name, is_taken_name
from imgpack.packers.added.files import AddedWriter, Written
from imgpack.packers.added.given import GivenValues, Samples, pieces_of
from imgpack.readers.annotations.apply import Annotating
from imgpack.readers.annotations.companions import tree_at
from imgpack.readers.folders.names import IMAGE_SUFFIXES, suffix
from imgpack.readers.python.items import array_content, caption_texts, plain_value
from imgpack.readers.python.pictures import is_picture, mask_file

_OPTIONS_BY_SUFFIX = {"npy": "arrays", "txt": "captions", "caption": "captions"}
_PART = "0/"


def former_field(manifest: Manifest, name: str) -> Field | None:
    """The field that a new one of this name would replace, even if some samples lack it."""
    added = next((each for each in manifest.added if each.name == name), None)
    return added.field if added else next((field for field in manifest.fields if name in field.parts), None)


def check_is_replaceable(name: object, manifests: dict[str, Manifest], path: str) -> None:
    if not isinstance(name, str) or not name or ":" in name:
        raise OptionError(f"A field is called {name!r}; expected a name with no colon.")
    for manifest in manifests.values():
        if not isinstance(former := former_field(manifest, name), Array | Captions | Mask | None):
            remedy = "--annotations replaces objects, and `imgpack pack --drop-fields` leaves any field out"
            raise OptionError(f"{path}: {name!r} is of its {former.kind}, which only new shards can change. {remedy}.")


def write_drafts(
    given: Any,
    name: str,
    samples: Samples,
    folder: Path,
    stem: str,
    options: OpenOptions,
    advance: Callable[[int], None],
) -> dict[str, Written]:
    """Writes one field's values as a draft for each split that has any of the samples named."""
    if is_taken_name(name):
        raise OptionError(f"The name {name!r} is taken. Give that field another; --relabel changes labels.")
    formers = [former_field(view.source.manifest, name) for view in samples.views.values() if view.source.manifest]
    converter = _Converter(name, next(filter(None, formers), None), samples, options)
    if isinstance(given, str | os.PathLike) and (option := _option_for_folder(os.fspath(given), options)):
        pieces = _from_folder(os.fspath(given), option, name, samples, options, converter)
    else:
        pieces = pieces_of(given, name, samples, options, converter.are_captions)
    writers: dict[str, AddedWriter] = {}
    with contextlib.ExitStack() as stack:
        for piece in pieces:
            contents = converter.contents(piece)
            owners = np.searchsorted(samples.starts, piece.numbers, "right") - 1
            for at in np.unique(owners).tolist():
                if (split := list(samples.views)[at]) not in writers:
                    writers[split] = AddedWriter(folder, f"{stem}-{at}", name, converter.field)
                    stack.callback(writers[split].close)
                own = np.flatnonzero(owners == at)
                writers[split].write(piece.numbers[own] - samples.starts[at], [contents[row] for row in own.tolist()])
            advance(len(contents))
        for writer in writers.values():
            writer.field = converter.field
        return {split: writer.finish(samples.views[split].column("key")) for split, writer in writers.items()}


def fitted_mask(mask: Mask, content: bytes, view: View, row: int) -> bytes:
    """Checks that a mask decodes and fits its picture, or the picture's size before shrinking, and stores it to fit."""
    rows = np.array([row])
    frame = Frame(*(int(view.values(name, rows)[0]) for name in ("width", "height", "orientation")))
    original = view.original_sizes(rows)[0]
    is_unshrunk = original and frame_of(content, view.max_pixels).size == original
    return mask.packed(content, Frame(*original) if original and is_unshrunk else frame, frame.size, view.max_pixels)


class _Converter:
    """Converts values for storage. The field's kind comes from the field it replaces, its name or its first value."""

    def __init__(self, name: str, former: Field | None, samples: Samples, options: OpenOptions) -> None:
        self._name = name
        self._samples = samples
        self._options = options
        self.are_captions = isinstance(former, Captions) or (former is None and FIELD_NAMES["captions"] in name)
        self.field: Field | None = None
        self.is_settled = False
        if isinstance(former, Mask) or name == FIELD_NAMES["masks"]:
            self.settle(Mask(name, former.classes if isinstance(former, Mask) else []))

    def settle(self, field: Field | None) -> None:
        if field:
            check_field_name(self._name)
        if not self.is_settled:
            self.field = field
            self.is_settled = True

    def contents(self, piece: GivenValues) -> list[Any]:
        values = piece.values
        contents = []
        try:
            if len(values) and is_array(values) and len(values.shape) > 1 and self._may_be_arrays(values[0]):
                return self._rows_of(TypedValues.of(values))
            if not self.is_settled and len(values) and _is_empty_list(values[0]):  # which has no type to go by
                first = next((value for value in values if not _is_empty_list(value)), None)
                if self._may_be_arrays(first):
                    self._widen(array_content(self._name, first)[0])
            for number, value in zip(piece.numbers.tolist(), values, strict=True):
                contents.append(self._content(value, number))
        except ImageError as error:
            key = self._samples.key(piece.numbers[len(contents)])
            raise ImgpackError(f"{self._samples.path}: the {self._name} of {key!r} cannot be used: {error}.") from error
        return contents

    def _may_be_arrays(self, value: Any) -> bool:
        if self.is_settled:
            return isinstance(self.field, Array)
        if isinstance(value, list | tuple):
            return bool(value) and (isinstance(value[0], int | float | np.number) or self._may_be_arrays(value[0]))
        return is_array(value) and getattr(value.dtype, "kind", "") not in ("U", "O")

    def _rows_of(self, typed: TypedValues) -> list[Any]:
        """Converts a batch of arrays in one go, since a tensor may have to be copied from a GPU."""
        self._widen(typed._replace(values=typed.values[0]).field(self._name))
        data = memoryview(typed.to_bytes())
        size = len(data) // len(typed.values)
        return [data[at * size : (at + 1) * size] for at in range(len(typed.values))]

    def _widen(self, field: Array) -> None:
        self.settle(field)
        assert isinstance(self.field, Array)
        self.field = self.field.widened(field)

    def _content(self, value: Any, number: int) -> Any:
        if isinstance(self.field, Array) and _is_empty_list(value):
            self._widen(dataclasses.replace(self.field, shape=[None, *self.field.row_shape]))
            return b""
        if self._may_be_arrays(value):
            field, content = array_content(self._name, value)
            self._widen(field)
            return content
        if not self.is_settled:
            is_text = self.are_captions and not isinstance(value, int | float | np.number)
            if is_picture(value):
                self.settle(Mask(self._name))
            else:
                self.settle(Captions(self._name) if is_text else None)
        if isinstance(self.field, Mask):
            at = int(np.searchsorted(self._samples.starts, number, "right")) - 1
            view = list(self._samples.views.values())[at]
            return fitted_mask(self.field, mask_file(value, self._options), view, number - self._samples.starts[at])
        if self.field:
            return caption_texts(value)
        if is_array(value) and getattr(value.dtype, "kind", "") not in ("U", "O"):
            raise ImageError("it is an array, but the first value is not")
        return plain_value(value)


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not value


def _option_for_folder(where: str, options: OpenOptions) -> str | None:
    """The option of `open` that reads the commonest kind of its files. None if it is no folder, pattern or archive."""
    if (tree := tree_at(where, options)) is None:
        return None
    by_suffix = dict.fromkeys(IMAGE_SUFFIXES, "masks") | _OPTIONS_BY_SUFFIX
    counts = Counter(by_suffix[kind] for entry in tree.walk() if (kind := suffix(entry.key)) in by_suffix)
    if not counts:
        raise ImgpackError(f"{where}: it has no .npy files, .txt files or masks. Check the path.")
    return counts.most_common(1)[0][0]


def _from_folder(
    where: str, option: str, name: str, samples: Samples, options: OpenOptions, converter: _Converter
) -> Iterator[GivenValues]:
    """The files are matched with the samples as `open` does it."""
    reading = OpenOptions(encoding=options.encoding, storage_options=options.storage_options, **{option: {name: where}})  # type: ignore[arg-type]
    views = Annotating(reading).apply(
        {_PART + split: view for split, view in samples.views.items()}, {}, is_trial=False
    )
    for start, view in zip(samples.starts, views.values(), strict=False):
        (field,) = view.fields.needed_for([name]).fields
        converter.settle(field)
        for task in view.in_tasks(np.arange(len(view))) if len(view) else ():
            try:
                contents = view.fields.contents_of(field, view.rows(task))
            except DamagedError as error:
                raise ImgpackError(f"{where}: {error}") from error
            if isinstance(field, Array):
                contents = [field.typed(field.stored(content)) for content in contents]
            yield GivenValues(start + view.rows(task), contents)
