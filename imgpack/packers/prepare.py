"""The workers' part of packing: read a sample, prove that it decodes, rewrite it if asked, and index it."""

import functools
import io
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c
from PIL import Image

from imgpack.dataset import Rejection, Sample, View, around_damage
from imgpack.errors import DamagedError, ImageError, ImgpackError, LostFileError, MissingExtraError
from imgpack.images import UPRIGHT, Decoder, Facts, decode_image, extension, stored_png
from imgpack.images.decode import decode_with_alpha
from imgpack.images.doubts import Look
from imgpack.images.examine import Examined, examine
from imgpack.images.tones import has_alpha, opaque
from imgpack.layouts import beton
from imgpack.layouts.meta import Meta
from imgpack.options import NO_BACKGROUND, PackOptions
from imgpack.packers.formats import PackedSample
from imgpack.parallel import ordered_map

# Images under _TINY_BYTES need no threads while each takes under _QUICK_SECONDS, give or take _SLACK_SECONDS in all.
_TINY_BYTES, _QUICK_SECONDS, _SLACK_SECONDS = 8192, 250e-6, 0.5
_REWRITE_QUALITY = 95  # nobody asked for a loss


class Prepared(NamedTuple):
    sample: PackedSample
    crc: int
    source_size: int
    source_crc: int
    seek: bytes
    ordinary: bool
    look: Look  # of the source's picture

    @property
    def rewritten(self) -> bool:
        return (self.source_size, self.source_crc) != (len(self.sample.data), self.crc)


def _target_size(width: int, height: int, options: PackOptions) -> tuple[int, int]:
    """Never larger. The long side is truncated, as torchvision's Resize does it."""
    if not (options.short_side or options.max_side):
        return width, height
    fractions = [(1, 1), (options.short_side, min(width, height)), (options.max_side, max(width, height))]
    wanted, side = min(((a, b) for a, b in fractions if a), key=lambda fraction: fraction[0] / fraction[1])
    return max(width * wanted // side, 1), max(height * wanted // side, 1)


def _save(image: Image.Image, kind: str, **settings: Any) -> bytes:
    out = io.BytesIO()
    image.info.clear()  # EXIF would rotate it again, and a CMYK profile no longer fits
    try:
        image.save(out, kind, **settings)
    except (OSError, ValueError) as error:
        raise ImageError(f"it cannot be stored as {kind} ({error}); try --max-side") from error
    return out.getvalue()


def _with_tones_settled(data: bytes, options: PackOptions, max_pixels: int) -> Image.Image | None:
    """The picture, if --value-range or --background changes it."""
    background = None if options.background == NO_BACKGROUND else options.background
    if not (options.value_range or background) or extension(data) == "jpg":
        return None
    decoded = decode_with_alpha(data, max_pixels, options.value_range)  # type: ignore[arg-type]
    is_changed = (options.value_range and decoded.is_deep) or (background and has_alpha(decoded.image))
    return opaque(decoded.image, background) if is_changed else None


def _stored_form(data: bytes, options: PackOptions, max_pixels: int) -> tuple[bytes, Examined]:
    image = _with_tones_settled(data, options, max_pixels)
    found = Examined(Facts(*image.size)) if image else examine(data, max_pixels)
    if options.background == NO_BACKGROUND:
        found = found._replace(look=found.look._replace(is_transparent=False))
    if found.damage:
        raise ImageError(found.damage)
    shape = found.facts.width, found.facts.height
    size, in_beton = _target_size(*shape, options), options.format == "beton"
    if in_beton and (max(size) > beton.MAX_SIDE or 3 * size[0] * size[1] >= beton.MAX_BYTES):
        raise ImageError(f"its {size[0]} x {size[1]} pixels are more than beton can hold; use --max-side")
    resized = size != shape
    # FFCV silently shows a wrong picture for anything but a plain, upright JPEG.
    is_plain_jpeg = found.facts == Facts(*shape, UPRIGHT, Decoder.JPEG)
    unfit = not is_plain_jpeg if in_beton else options.rewrite_unusual and not found.ordinary
    if options.encode == "keep" and not resized and not unfit and image is None:
        return data, found
    image = image or decode_image(data, max_pixels)
    if resized:
        image = image.resize(size, Image.Resampling.BILINEAR)
    if options.encode == "jpeg" or (options.encode == "keep" and extension(data) == "jpg"):
        quality = options.quality if options.encode == "jpeg" or resized else _REWRITE_QUALITY
        data = _save(image, "JPEG", quality=quality, subsampling="4:4:4" if quality >= 95 else "4:2:0")
    elif in_beton:
        return image.tobytes(), Examined(Facts(*size, decoder=Decoder.RAW), look=found.look)
    else:
        data = stored_png.encode(np.asarray(image)) if options.encode == "pixels" else _save(image, "PNG")
    return data, examine(data, max_pixels)._replace(look=found.look)


def _prepare(sample: Sample, position: int, class_name: str | None, options: PackOptions, max_pixels: int) -> Prepared:
    data, found = _stored_form(sample.data, options, max_pixels)
    checksum, is_kept = crc32c(data), data is sample.data
    source = len(sample.data), checksum if is_kept else crc32c(sample.data)
    meta = Meta(sample.key, position, sample.label, class_name, sample.extras, None if is_kept else source)
    seek = found.seek if options.seek_index else b""
    packed = PackedSample(data, found.facts, meta, meta.to_bytes())
    return Prepared(packed, checksum, *source, seek, found.ordinary, found.look)


def needs_extra(key: str, error: MissingExtraError) -> MissingExtraError:
    return MissingExtraError(f"{key}: {error} Or leave such files out: --on-error skip.")


def _prepare_task(view: View, options: PackOptions, first: int, indices: np.ndarray) -> list[Prepared | Rejection]:
    labels, outcomes = view.labels_at(indices), list[Prepared | Rejection]()
    for index, sample in zip(indices.tolist(), around_damage(view.read, indices), strict=True):
        if isinstance(sample, LostFileError):
            raise sample
        if isinstance(sample, DamagedError):
            outcomes.append(Rejection(view.keys([index])[0], str(sample).rstrip(".")))
            continue
        try:
            outcomes.append(_prepare(sample, first + index, labels.class_name(sample.label), options, view.max_pixels))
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
    """On all cores. Sample i gets the position `first + i`. `growth` is as in `View.in_tasks`."""
    prepare, tasks = functools.partial(_prepare_task, view, options, first), deque(view.in_tasks(indices, growth))
    # For tiny images, passing the interpreter lock between threads costs more than they gain. So do without
    # them for as long as samples come quickly, which from slow storage they will not.
    is_tiny = view.values("size", indices).sum() < _TINY_BYTES * len(indices)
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
