"""FFCV's beton: an `image` field and a `label` field."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from imgpack.images.decode import Decoder
from imgpack.layouts import beton
from imgpack.packers.formats.base import Format, Record, ShardInfo, to_json

_LEAST_PAGE = 8 << 20


def _fields(no_labels: np.ndarray | None) -> dict[str, int]:
    if no_labels is None:
        return {"image": beton.IMAGE}
    label = beton.ARRAY if no_labels.ndim > 1 else beton.FLOAT if no_labels.dtype.kind == "f" else beton.INT
    return {"image": beton.IMAGE, "label": label}


def _descriptors(no_labels: np.ndarray | None, meta_offset: int, meta_size: int) -> np.ndarray:
    arguments = {"image": np.array((beton.META_MAGIC, meta_offset, meta_size), beton.META_ARGUMENTS).tobytes()}
    if no_labels is not None and no_labels.ndim > 1:
        element = json.dumps(no_labels.dtype.descr).encode()
        shape = [no_labels.shape[1]] + [0] * 31
        arguments["label"] = np.array((shape, len(element)), beton.ARRAY_ARGUMENTS).tobytes() + element
    fields = _fields(no_labels).items()
    rows = [(kind, name, list(arguments.get(name, b"").ljust(1024, b"\0"))) for name, kind in fields]
    return np.array(rows, beton.DESCRIPTOR)


def write(path: Path, records: Iterable[Record], shard: ShardInfo) -> Sequence[int]:
    fields = _fields(shard.no_labels)
    in_blob = fields.get("label") == beton.ARRAY
    rows = np.zeros(shard.most, beton.row_type(fields))
    table = np.zeros((shard.most, 1 + in_blob), beton.ALLOCATION)
    at = beton.HEADER.itemsize + len(fields) * beton.DESCRIPTOR.itemsize + rows.nbytes
    count, page = 0, _LEAST_PAGE
    with path.open("wb", buffering=1 << 20) as file, tempfile.TemporaryFile(dir=path.parent) as meta:
        file.seek(at)
        meta.write(to_json({"classes": shard.classes}) + b"\n")
        for record in records:
            vector = record.label.tobytes() if in_blob else b""
            size = len(vector) + len(record.data)
            # A sample must lie within one page. Doubling the page keeps that true of those already written.
            while size + 8 > page:
                page *= 2
            start = at + (-at % 8 if in_blob else 0)
            if start % page + size > page:
                start += -start % page
            at += file.write(bytes(start - at)) + file.write(vector) + file.write(record.data)
            mode = beton.RAW_MODE if record.facts.decoder == Decoder.RAW else beton.JPEG_MODE
            rows["image"][count] = (mode, record.facts.width, record.facts.height, start + len(vector))
            table[count, 0] = (count, start + len(vector), len(record.data))
            if in_blob:
                rows["label"][count], table[count, 1] = start, (count, start, len(vector))
            elif "label" in fields:
                rows["label"][count] = record.label
            meta.write(record.meta + b"\n")
            count += 1
        meta_size = meta.tell()
        meta.seek(0)
        shutil.copyfileobj(meta, file)
        file.write(table[:count].tobytes())
        file.seek(0)
        file.write(np.array((beton.VERSION, len(fields), page, count, at + meta_size), beton.HEADER).tobytes())
        file.write(_descriptors(shard.no_labels, at, meta_size).tobytes())
        file.write(rows[:count].view(np.uint8).data)
    return rows["image"]["pointer"][:count].tolist()


FORMAT = Format(write, lambda number: f"data-{number:05d}.beton" if number else "data.beton", one_file=True)
