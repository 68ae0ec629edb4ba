"""The workers' part of packing: read a sample, prove that it decodes, rewrite it if asked, and index it."""

import functools
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from crc32c import crc32c

from imgpack.dataset import Contents, Rejection, Sample, View, around_damage, contents_of
from imgpack.errors import DamagedError, ImageError, ImgpackError, LostFileError, MissingExtraError
from imgpack.fields import Field, Mask, Pair, array_fields, grid_of, value_fields
from imgpack.fields.mask_values import HeldValues, values_in
from imgpack.images import UPRIGHT, Facts, Frame, frame_of
from imgpack.images.doubts import Look
from imgpack.images.examine import Examined
from imgpack.layouts.meta import FieldNotes, Meta
from imgpack.options import PackOptions, most_bytes
from imgpack.packers.compare import fields_checksum
from imgpack.packers.formats import PackedSample
from imgpack.packers.native import Size
from imgpack.packers.pictures import stored_form, target_size
from imgpack.parallel import ordered_map
from imgpack.readers.folders.listing import too_many_bytes

# Images under _TINY_BYTES are prepared on one thread, until it falls _SLACK_SECONDS behind _QUICK_SECONDS an image.
_TINY_BYTES = 8192
_QUICK_SECONDS = 250e-6
_SLACK_SECONDS = 0.5


class Prepared(NamedTuple):
    sample: PackedSample
    crc: int
    source_size: int
    source_crc: int
    seek: bytes
    ordinary: bool
    slow: str  # its `slow_kind`, as it is stored
    look: Look  # of the source's picture
    pictures: dict[str, Examined]  # its pairs
    mask_values: HeldValues

    @property
    def rewritten(self) -> bool:
        return (self.source_size, self.source_crc) != (len(self.sample.data), self.crc)


class _StoredFields(NamedTuple):
    contents: Contents  # adjusted to the picture as it is stored
    pictures: dict[str, Examined]  # what examining each pair found
    mask_values: HeldValues


def packed_sample(
    data: bytes, facts: Facts, meta: Meta, fields: Sequence[Field], contents: Contents, fields_crc: int
) -> PackedSample:
    if fields:
        values = {field.name: field.to_json(contents[field.name]) for field in value_fields(fields)}
        blob_names = [name for name in contents if name not in values]
        sizes = {array.name: len(contents[array.name]) for array in array_fields(fields)}
        notes = FieldNotes(values, blob_names, fields_crc, array_sizes=sizes)
        if (stored_crc := fields_checksum(fields, contents)) != fields_crc:
            notes = notes._replace(stored_crc=stored_crc)
        meta = meta._replace(fields=notes)
    blobs = {name: content for name, content in contents.items() if isinstance(content, bytes)}
    return PackedSample(data, facts, meta, meta.to_bytes(), contents, blobs)


def _prepare(sample: Sample, meta: Meta, view: View, options: PackOptions) -> Prepared:
    """`meta` describes the sample as the source has it."""
    fields = view.fields.fields
    fit = functools.partial(target_size, options=options, grid=grid_of(fields))
    data, found = stored_form(sample.data, options, view, fit)
    checksum = crc32c(data)
    is_kept = data is sample.data
    source = len(sample.data), checksum if is_kept else crc32c(sample.data)
    if not is_kept:
        original_size = meta.original_size or _size_if_shrunk(sample, found.facts, view, options)
        meta = meta._replace(source=source, original_size=original_size)
    stored = _StoredFields({}, {}, {})
    look = found.look
    if fields:
        frame = frame_of(sample.data, view.max_pixels)
        stored = _stored_fields(sample, frame, found.facts, view, options)
        look = look.with_pairs([pair.look for pair in stored.pictures.values()])
        look = look._replace(hides_its_turn=frame.hides_its_turn and _has_unturned_picture(sample, view))
    fields_crc = fields_checksum(fields, contents_of(sample)) if fields else 0
    packed = packed_sample(data, found.facts, meta, fields, stored.contents, fields_crc)
    return Prepared(
        packed, checksum, *source, found.seek, found.ordinary, found.slow, look, stored.pictures, stored.mask_values
    )


def _size_if_shrunk(sample: Sample, stored: Facts, view: View, options: PackOptions) -> Size | None:
    if not (options.short_side or options.max_side):
        return None
    size = frame_of(sample.data, view.max_pixels).size
    return None if size == (stored.width, stored.height) else size


def _stored_fields(sample: Sample, frame: Frame, stored: Facts, view: View, options: PackOptions) -> _StoredFields:
    size = stored.width, stored.height
    contents, pictures, mask_values = found = _StoredFields({}, {}, {})
    for field in view.fields.fields:
        content = contents_of(sample)[field.name]
        try:
            if isinstance(field, Pair):
                fit = functools.partial(_pair_size, field, frame, size)
                contents[field.name], pictures[field.name] = stored_form(content, options, view, fit, False)
            elif isinstance(field, Mask):
                contents[field.name], numbers = field.packed_with_numbers(content, frame, size, view.max_pixels)
                mask_values[field.name] = values_in(numbers)
            else:
                contents[field.name] = field.packed(content, frame, size, view.max_pixels)
        except ImageError as error:
            raise ImageError(f"its {field.name} cannot be used: {error}") from error
    return found


def _has_unturned_picture(sample: Sample, view: View) -> bool:
    """Whether the sample has a mask or a pair with no EXIF rotation of its own."""
    pictures = (contents_of(sample)[field.name] for field in view.fields.fields if isinstance(field, Mask | Pair))
    return any(frame_of(data, view.max_pixels).orientation == UPRIGHT for data in pictures)


def _pair_size(pair: Pair, frame: Frame, image_size: Size, size: Size) -> Size:
    pair.check_size(size, frame.size)
    return pair.scaled(image_size[0]), pair.scaled(image_size[1])


def needs_extra(key: str, error: MissingExtraError) -> MissingExtraError:
    return MissingExtraError(f"{key}: {error} Or leave such files out: --on-error skip.")


def _read_unless_too_large(view: View, indices: np.ndarray) -> list[Sample]:
    """Reads the samples. Packing reads each file whole, so it refuses a huge one that a loader could read in parts."""
    if (size := int(view.values("size", indices).max(initial=0))) > (most := most_bytes(view.max_pixels)):
        raise DamagedError(f"{too_many_bytes(size, most)}, or pack its tiles")
    return view.read(indices)


def _prepare_task(view: View, options: PackOptions, first: int, indices: np.ndarray) -> list[Prepared | Rejection]:
    labels = view.labels_at(indices)
    outcomes = list[Prepared | Rejection]()
    samples = around_damage(functools.partial(_read_unless_too_large, view), indices)
    bands = view.bands.noted()
    for index, sample, original_size in zip(indices.tolist(), samples, view.original_sizes(indices), strict=True):
        if isinstance(sample, LostFileError):
            raise sample
        if isinstance(sample, DamagedError):
            outcomes.append(Rejection(view.keys([index])[0], str(sample).rstrip(".")))
            continue
        class_name = labels.class_name(sample.label)
        meta = Meta(
            sample.key, first + index, sample.label, class_name, sample.extras, None, None, original_size, bands
        )
        try:
            outcomes.append(_prepare(sample, meta, view, options))
        except (ImageError, MissingExtraError) as error:
            if isinstance(error, MissingExtraError) and options.on_error != "skip":
                raise needs_extra(sample.key, error) from error
            outcomes.append(Rejection(sample.key, str(error).rstrip(".")))
        except MemoryError as error:
            remedy = "Allow more, lower --workers, or remove the file."
            raise ImgpackError(f"{sample.key}: memory ran out on its {len(sample.data):,} bytes. {remedy}") from error
    return outcomes


def prepare_in_order(
    view: View, indices: np.ndarray, options: PackOptions, growth: float = 1.0, first: int = 0
) -> Iterator[Prepared | Rejection]:
    """Prepares samples on all cores. Sample i gets the position `first + i`. `growth` is as in `View.in_tasks`."""
    prepare = functools.partial(_prepare_task, view, options, first)
    tasks = deque(view.in_tasks(indices, growth))
    # For tiny images, passing the interpreter lock between threads costs more than they gain. So do without
    # them for as long as samples come quickly, which from slow storage they will not.
    is_tiny = view.bytes_of(indices) < _TINY_BYTES * len(indices)
    slack = _SLACK_SECONDS if is_tiny and (options.workers or 1) == 1 and not view.source.is_remote else 0
    if slack:
        yield from prepare(tasks.popleft())  # not timed: it may load the kernels
    while tasks and slack > 0:
        started = time.perf_counter()
        outcomes = prepare(tasks.popleft())
        slack = min(slack + _QUICK_SECONDS * len(outcomes) - (time.perf_counter() - started), _SLACK_SECONDS)
        yield from outcomes
    for outcomes in ordered_map(prepare, tasks, options.workers, view.bytes_of):
        yield from outcomes
