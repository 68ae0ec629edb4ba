"""LitData's chunks. A sample is a tree of values, whose shape and encodings are in the folder's index.json."""

import json
import re
import struct
from collections.abc import Iterator
from typing import Any

from imgpack.errors import DamagedError
from imgpack.layouts import UnreadFeature, tagged_json
from imgpack.layouts.folder_indexes import INDEX, LITDATA_NAME, litdata_config
from imgpack.options import OpenOptions
from imgpack.readers.formats.arrow import Batches
from imgpack.readers.formats.columns import (
    PICKLE,
    ImageValue,
    LeftOut,
    Row,
    Undeclared,
    array_value,
    as_image_or_numbers,
    pillow_pixels,
    records_of,
)
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.offsets import Extent, Walk, from_zstd, split_up
from imgpack.readers.formats.records import Found

_FRAMED = b"LDFZ01\0\0"
_FRAMED_START = struct.Struct("<8sHHIII")  # that magic, version, flags, samples, samples in a frame, frames
_FRAME = struct.Struct("<IIQII")  # first sample, samples, offset, size, inflated size
_ZSTD = b"\x28\xb5\x2f\xfd"
_ARROW_FILE = b"ARROW1\0\0"  # a stream follows it
_SCALARS = {"int": "int64", "float": "float64", "bool": "bool"}
_NUMPY_TYPES = {
    **{0: "int8", 1: "int16", 2: "int32", 3: "int64", 4: "uint8", 5: "uint16", 6: "uint32", 7: "uint64"},
    **{8: "float16", 9: "float32", 10: "float64", 13: "bool"},
}
_TORCH_TYPES = {
    **{0: "float32", 1: "float32", 2: "float64", 3: "float64", 8: "float16", 9: "float16", 11: "uint8", 12: "int8"},
    **{13: "int16", 14: "int16", 15: "int32", 16: "int32", 17: "int64", 18: "int64", 19: "bool", 20: "uint16"},
}
_MOST_AXES = 64


def scan(file: DataFile, options: OpenOptions) -> Iterator[Found]:
    config = litdata_config(file.beside)
    if config is None:
        cause = f"a LitData chunk is described by the {INDEX} beside it, which is missing or damaged"
        raise DamagedError(f"{file.path}: {cause}. Get that file too.")
    if config.get("encryption"):
        raise UnreadFeature("it is encrypted")
    if config.get("item_loader", "PyTreeLoader") != "PyTreeLoader":
        raise UnreadFeature(f"it was written for {config['item_loader']}")
    try:
        tree = json.loads(config["data_spec"])[1]
        are_named = _child_names(tree) is not None
        yield from records_of(file.path, _rows(file, config, tree, options), options, are_named)
    except LookupError as error:
        raise ValueError(f"its {INDEX} does not describe its samples") from error


def _rows(file: DataFile, config: dict[str, Any], tree: dict[str, Any], options: OpenOptions) -> Iterator[Row]:
    named = re.search(f"{LITDATA_NAME}$", file.path)
    walk = Walk(file, named[1] if named else None)
    if file[: len(_FRAMED)] == _FRAMED:
        samples = _framed_samples(walk)
    else:
        offsets = walk.offsets()
        if offsets[0] != 4 * (len(offsets) + 1):
            raise ValueError("its offsets are false")
        if offsets[0] == offsets[-1] and file[offsets[0] : offsets[0] + len(_ARROW_FILE)] == _ARROW_FILE:
            yield from _arrow_rows(file, offsets, options)
            return
        samples = walk.samples(offsets)
    encodings = list(map(str, config["data_format"]))
    for sample in samples:
        if config.get("compression_level") == "sample" and sample.head(len(_ZSTD)) == _ZSTD:  # it skips some tuples
            sample = Extent.of(from_zstd(sample.read()))
        stored = zip(encodings, split_up(sample, [None] * len(encodings)), strict=True)
        leaves = [_decoded(encoding, value) for encoding, value in stored]
        yield _columns(tree, leaves[::-1])


def _arrow_rows(file: DataFile, offsets: tuple[int, ...], options: OpenOptions) -> Iterator[Row]:
    """Dicts of plain values and bytes are written as an Arrow file, after offsets that are all the same."""
    count = 0
    for row in Batches(file, offsets[0] + len(_ARROW_FILE)).rows(options):
        count += 1
        yield row
    if count != len(offsets) - 1:
        raise ValueError(f"it holds {count} samples but says {len(offsets) - 1}")


def _framed_samples(walk: Walk) -> Iterator[Extent]:
    """Yields the samples of separately compressed frames. Offsets count uncompressed bytes from the first sample."""
    _, version, _, count, _, frames = walk.take(_FRAMED_START.size).unpack(_FRAMED_START.format)
    if version != 1:
        raise UnreadFeature(f"its frames are of version {version}")
    offsets = walk.take(4 * (count + 1)).unpack(f"<{count + 1}I")
    done = 0
    for first, length, _, size, _ in _FRAME.iter_unpack(walk.take(frames * _FRAME.size).read()):
        if first != done or first + length > count:
            raise ValueError("its frames are out of order")
        done += length
        yield from Walk(walk.take(size).read(), "zstd").samples(offsets[first : done + 1])
    if done != count:
        raise ValueError(f"it holds {done} samples but says {count}")


def _child_names(node: dict[str, Any]) -> list[str] | None:
    """None for a leaf, a tuple or a list."""
    is_dict = node["type"] in ("builtins.dict", "collections.OrderedDict")
    return list(map(str, json.loads(node["context"]))) if is_dict else None


def _columns(node: dict[str, Any], leaves: list[Any]) -> Row:
    """Returns a node's children by name, popping their `leaves`.

    A child with an image inside gives columns such as `a.b`.
    """
    if node["type"] is None:
        return {"0": leaves.pop()}
    children = node["children_spec"]
    row = {}
    for name, child in zip(_child_names(node) or map(str, range(len(children))), children, strict=True):
        inner = _columns(child, leaves)
        if child["type"] is None:
            row[name] = inner["0"]
            continue
        plain = {inner_name: as_image_or_numbers(value) for inner_name, value in inner.items()}
        if any(isinstance(value, ImageValue | Undeclared | LeftOut) for value in plain.values()):
            row |= {f"{name}.{inner_name}": value for inner_name, value in inner.items()}
        else:
            row[name] = list(plain.values()) if _child_names(child) is None else plain
    return row


def _decoded(encoding: str, value: Extent) -> Any:
    match encoding.split(":"):
        case ["jpeg" | "image" | "tiff" | "tifffile", *_]:
            return ImageValue(value)
        case ["pil"]:
            return pillow_pixels(value)
        case ["bytes" | "file", *_]:
            return Undeclared(value)
        case ["str" | "text"]:
            return value.read().decode()
        case ["json"]:
            return tagged_json.loads(value.read())
        case [kind] if kind in _SCALARS:
            return array_value(value, _SCALARS[kind], ())
        case ["no_header_numpy", code]:
            return array_value(value, _NUMPY_TYPES.get(int(code)))
        case ["no_header_tensor", code]:
            return array_value(value, _TORCH_TYPES.get(int(code)))
        case ["numpy"]:
            return _array(value, _NUMPY_TYPES)
        case ["tensor"]:
            return _array(value, _TORCH_TYPES)
        case [*_, "pickle"]:
            return PICKLE
    return LeftOut(f"in the encoding {encoding!r}")


def _array(value: Extent, dtypes: dict[int, str]) -> Any:
    """Parses an array after its type, rank and sides as u32.

    Those are big-endian for tensors, except in early LitData files.
    """
    order = "<" if max(value.unpack("<2I")) <= _MOST_AXES else ">"
    code, rank = value.unpack(f"{order}2I")
    sides = value.after(8).unpack(f"{order}{rank}I")
    return array_value(value.after(8 + 4 * rank), dtypes.get(code), sides)
