"""TFRecord files of tf.train.Examples."""

from collections.abc import Iterator
from typing import Any

from imgpack.layouts import tfrecord
from imgpack.options import OpenOptions
from imgpack.readers.formats import records
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.records import Record, Shape, Span, as_text, is_image

_CLASS_NAMES = ("image/class/synset", "image/class/text")  # ImageNet's texts are not unique, so synsets come first
_OF_THE_IMAGE = {f"image/{name}" for name in ("format", "height", "width", "channels", "colorspace")}
_MOST_TEXT = 1 << 16  # longer bytes are data, not a caption


def scan(file: DataFile, options: OpenOptions) -> Iterator[Record]:
    image = label = None
    for number, (offset, payload) in enumerate(tfrecord.records(file.read, file.size)):
        example = tfrecord.example(payload)
        features = {name: values[0] if len(values) == 1 else values for name, values in example.items()}
        blobs = {name: value for name, value in features.items() if isinstance(value, slice)}
        shapes = {name: _raw_shape(features, payload, blob) for name, blob in blobs.items()}
        images = [name for name, blob in blobs.items() if shapes[name] or is_image(payload[blob][:32])]
        if image is None:
            usual = [tfrecord.IMAGE_KEY] if tfrecord.IMAGE_KEY in blobs else images  # even if the first image is broken
            image = records.image_field(file.path, options, features, usual)
        place = blobs.get(image, slice(0, 0))
        span = Span(offset + place.start, place.stop - place.start)
        if tfrecord.META_KEY in blobs and options.label_key is None:
            meta = payload[blobs[tfrecord.META_KEY]]
            yield records.own_record(meta, span, features.get(tfrecord.LABEL_KEY), may_lack=True)
            continue
        values = {name: _plain(payload, value) for name, value in features.items() if name not in (image, *images)}
        values = {name: value for name, value in values.items() if value not in (None, [])}
        if label is None and (number == 0 or options.label_key is None):
            label = records.label_field(file.path, options, features, values)
        names = [values[name] for name in _CLASS_NAMES if isinstance(values.get(name), str)]
        values = {name: value for name, value in values.items() if name not in _OF_THE_IMAGE or name == label}
        class_name = names[0] if names and label == tfrecord.LABEL_KEY else None
        yield records.from_fields(span, values, label, class_name=class_name, shape=shapes.get(image))


def _plain(payload: bytes, value: Any) -> Any:
    """Numbers and text; None for other bytes."""
    if isinstance(value, list):
        return [_plain(payload, item) for item in value]
    if isinstance(value, slice):
        return None if value.stop - value.start > _MOST_TEXT or b"\0" in payload[value] else as_text(payload[value])
    return value


def _raw_shape(features: dict[str, Any], payload: bytes, blob: slice) -> Shape | None:
    """For bytes that are exactly the pixels which the width and height features call for."""
    width, height = (features.get(side, features.get(f"image/{side}")) for side in ("width", "height"))
    if not isinstance(width, int) or not isinstance(height, int) or min(width, height) < 4:
        return None
    channels, rest = divmod(blob.stop - blob.start, width * height)
    stated = _plain(payload, features.get("image/format", "raw"))
    if rest or channels not in (1, 3, 4) or stated not in ("raw", "RAW"):
        return None
    is_encoded = payload[blob].startswith((b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF"))
    return None if is_encoded else Shape(width, height, channels)
