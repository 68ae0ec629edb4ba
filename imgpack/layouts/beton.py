"""FFCV's .beton file: header, field descriptors, one row per sample, blobs, allocation table."""

import numpy as np

VERSION = 2
FLOAT, INT, IMAGE, BYTES, ARRAY, JSON, TENSOR = range(7)
JPEG_MODE, RAW_MODE = 0, 1
MAX_SIDE = 65535

HEADER = np.dtype([("version", "<u2"), ("fields", "<u2"), ("page_size", "<u4"), ("count", "<u8"), ("table", "<u8")])
DESCRIPTOR = np.dtype([("type", "u1"), ("name", "S16"), ("arguments", "u1", 1024)])
ALLOCATION = np.dtype([("sample", "<u8"), ("pointer", "<u8"), ("size", "<u8")])
ARRAY_ARGUMENTS = np.dtype([("shape", "<u8", 32), ("type_size", "<u8")])  # the element type follows, as JSON

# In the image field's arguments, which FFCV ignores: where our JSON lines lie, between the blobs and the table.
# The first line holds the classes, and each later one a sample's key, label and extras.
META_ARGUMENTS = np.dtype([("magic", "S8"), ("offset", "<u8"), ("size", "<u8")])
META_MAGIC = b"imgpack1"

_SIZED = np.dtype([("pointer", "<u8"), ("size", "<u8")])
_ENTRIES = {
    FLOAT: np.dtype("<f8"),
    INT: np.dtype("<i8"),
    IMAGE: np.dtype([("mode", "u1"), ("width", "<u2"), ("height", "<u2"), ("pointer", "<u8")]),
    BYTES: _SIZED,
    ARRAY: np.dtype("<u8"),
    JSON: _SIZED,
    TENSOR: np.dtype("<u8"),
}


def row_type(fields: dict[str, int]) -> np.dtype:
    """The type of one sample's row, for fields given as name and type number."""
    return np.dtype([(name, _ENTRIES[kind]) for name, kind in fields.items()], align=True)
