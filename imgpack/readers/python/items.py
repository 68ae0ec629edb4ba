"""Takes one item apart: an image, a pair of an image and its label, or a dict."""

import datetime
import decimal
import json
import os
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from imgpack.dataset import Sample
from imgpack.errors import ImageError, OptionError, listed
from imgpack.fields import Array, Captions, Field, Mask, Pair
from imgpack.fields.arrays import TypedValues, is_array
from imgpack.options import FIELD_NAMES, OpenOptions, check_field_name
from imgpack.readers.annotations.drawings import Drawn
from imgpack.readers.formats.records import IMAGE_COLUMNS
from imgpack.readers.python.objects import take_objects
from imgpack.readers.python.pictures import is_picture, mask_file, names_a_picture, path_of, picture_file

_KEY_NAMES = ("key", "__key__")
_LABEL_NAMES = ("label", "labels", "cls")  # as Hugging Face and webdataset have them too
_AS_TEXT = datetime.date | datetime.time | datetime.timedelta | decimal.Decimal | uuid.UUID | os.PathLike


class ReadItem(NamedTuple):
    key: str | None
    path: str | None  # if the image was given by one
    image: bytes
    label: Any
    extras: str | None  # as JSON
    fields: dict[str, tuple[Field, Any]]  # by name: the field that this item suggests, and its content
    claimed: dict[str, bytes]  # files of the entries that `masks`, `pairs` or `arrays` name
    objects: list[Drawn] | None


class BadItem(NamedTuple):
    key: str | None
    cause: str


def read_item(item: Any, options: OpenOptions) -> ReadItem | BadItem:
    key = path = None
    try:
        entries = _entries(item)
        key = _key(entries)
        image = entries.pop(_image_name(entries, options))
        path = path_of(image)
        file = _named("image", picture_file, image, options)
        for name in options.dropped_fields:
            entries.pop(name, None)
        objects = take_objects(entries)
        label = _label(entries, options)
        claimed = _claimed(entries, options)
        fields = {
            name: found for name, value in entries.items() if (found := _named(name, _field, name, value, options))
        }
        extras = {name: _named(name, plain_value, value) for name, value in entries.items() if name not in fields}
        return ReadItem(key, path, file, label, json.dumps(extras) if extras else None, fields, claimed, objects)
    except (ImageError, OptionError) as error:
        return BadItem(key or path, str(error).rstrip("."))


def _named(name: str, function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except ImageError as error:
        raise ImageError(f"its {name} cannot be used: {error}") from error


def _entries(item: Any) -> dict[str, Any]:
    if isinstance(item, Sample):
        if item.fields:
            raise ImageError("it is a Sample with fields. Give its Dataset, narrowed with subset or filter")
        return {**item.extras, "image": item.data, "key": item.key, "label": item.label}
    if isinstance(item, Mapping) and not is_picture(item):
        return {str(name): value for name, value in item.items()}
    if not isinstance(item, tuple | list):
        return {"image": item}
    if hasattr(item, "_asdict") and "image" in item._fields:  # type: ignore[union-attr]
        return item._asdict()
    if len(item) not in (1, 2):
        raise ImageError(f"it has {len(item)} values, and only a dict can say what they are")
    image, target = (*item, None)[:2]
    if isinstance(target, Mapping) and not is_picture(target):
        return {**_entries(target), "image": image}
    is_mask = is_picture(target) or len(getattr(target, "shape", ())) > 1
    return {"image": image, "mask" if is_mask else "label": target}


def _key(entries: dict[str, Any]) -> str | None:
    name = next((name for name in _KEY_NAMES if name in entries), None)
    key = name and _named("key", plain_value, entries.pop(name))
    if key is None:
        return None
    if not isinstance(key, str | int) or key == "":
        raise ImageError(f"its key is {key!r}, and not text or a whole number")
    return str(key)


def _image_name(entries: dict[str, Any], options: OpenOptions) -> str:
    if options.image_key is None:
        free = {name: value for name, value in entries.items() if name not in options.field_places}
        usual = [name for name in IMAGE_COLUMNS if name in free][:1]
        pictures = [name for name, value in free.items() if is_picture(value) and name not in FIELD_NAMES.values()]
        found = usual or pictures or [name for name, value in free.items() if names_a_picture(value)]
    else:
        found = [options.image_key] if options.image_key in entries else []
    if len(found) != 1:
        names = listed(map(repr, entries), 20)
        raise ImageError(f"it has no {options.image_key or 'image'!r}, but {names}. Name the image with image_key")
    return found[0]


def _label(entries: dict[str, Any], options: OpenOptions) -> Any:
    """Takes the label out of the entries. A vector of floats stays an array, which takes less memory."""
    if options.label_key and options.label_key not in entries:
        raise ImageError(f"it has no {options.label_key!r}, but {listed(map(repr, entries), 20)}. Check label_key")
    names = _LABEL_NAMES if options.label_key is None else [options.label_key]
    label = next((entries.pop(name) for name in names if name in entries), None)
    if options.no_labels:
        return None
    if is_array(label) and (values := _named("label", TypedValues.of, label).values).dtype.kind == "f":
        label = values.copy() if values.ndim == 1 and len(values) > 1 else values.tolist()
    else:
        label = _named("label", plain_value, label)
    cells = label if isinstance(label, list) else [label]
    if not (label is None or is_array(label) or all(isinstance(cell, str | int | float) for cell in cells)):
        raise ImageError("its label is not a number, a name or a list of those. Give a dict, with boxes and labels")
    return label


def _claimed(entries: dict[str, Any], options: OpenOptions) -> dict[str, bytes]:
    makers = {"masks": mask_file, "pairs": picture_file, "arrays": lambda value, _: TypedValues.of(value).to_npy()}
    return {
        name: _named(name, make, entries.pop(name), options)
        for option, make in makers.items()
        for name in options.named(option).values()
        if name in entries
    }


def _field(name: str, value: Any, options: OpenOptions) -> tuple[Field, Any] | None:
    """Returns the entry's field and content, or None if the entry is an extra."""
    if name in options.field_places or name == "image_id":  # torchvision's recipes give that as a tensor
        return None
    if name == FIELD_NAMES["masks"]:
        return Mask(name), mask_file(value, options)
    if name == FIELD_NAMES["pairs"]:
        return Pair(name), picture_file(value, options)
    if name == FIELD_NAMES["captions"]:
        return Captions(name), caption_texts(value)
    if is_array(value) and getattr(value.dtype, "kind", "") not in ("U", "O"):
        check_field_name(name)
        return array_content(name, value)
    if is_picture(value):
        raise ImageError(f"it is a second picture. Name it with masks or pairs, as in masks={{'mask': {name!r}}}")
    return None


def array_content(name: str, value: Any) -> tuple[Array, bytes]:
    typed = TypedValues.of(value)
    return typed.field(name), typed.to_bytes()


def caption_texts(value: Any) -> list[str]:
    texts = [value] if isinstance(value, str) else plain_value(value)
    if not (isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts)):
        raise ImageError(f"it is {value!r:.40}, and not text or a list of texts")
    return [text.encode("utf-8", "backslashreplace").decode() for text in texts]


def plain_value(value: Any) -> Any:
    """Converts a value to JSON's types. Raises ImageError for a value that JSON would not give back as it was."""
    if isinstance(value, np.datetime64 | np.timedelta64):  # whose `tolist` may give a count of nanoseconds
        return None if np.isnat(value) else str(value)
    if hasattr(value, "tolist") and not isinstance(value, memoryview):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(plain_value, sorted(value) if isinstance(value, set | frozenset) else value))
    if isinstance(value, Mapping):
        return {str(name): plain_value(each) for name, each in value.items()}
    if isinstance(value, _AS_TEXT):
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    kind = "bytes" if isinstance(value, bytes | np.void) else f"of type {type(value).__name__}"
    raise ImageError(f"it is {kind}. Make it text, a number, a list or an array; or name it in drop_fields")
