"""One streamed sample as a cursor gives it, before its label and its fields are given their meaning."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from imgpack.fields import Field
from imgpack.images.rasters import RGB, Bands
from imgpack.readers.formats.records import Classes


class Item(NamedTuple):
    key: str
    image: bytes  # an encoded image; raw pixels are wrapped in an uncompressed PNG
    label: Any  # as the shard has it
    class_name: str | None
    extras: str | None  # JSON
    blobs: Mapping[str, bytes]  # by field name in a pack, and otherwise by their names in the shard
    values: Mapping[str, Any] = {}  # a pack's other fields
    original_size: tuple[int, int] = (0, 0)
    seek_record: bytes = b""


class Description(NamedTuple):
    """What a shard says of all its samples."""

    is_own: bool = False  # it is a pack's
    image_column: str = ""
    label_column: str = ""
    left_out: Sequence[str] = ()
    classes: Classes | None = None
    fields: Sequence[Field] = ()  # a pack's
    features: str = ""
    bands: Bands = RGB  # a pack's
