"""Masks and paired images: files beside the images, or a second field of another tool's file."""

import contextlib
from collections import Counter
from collections.abc import Iterator

import numpy as np

from imgpack.dataset import Blobs, FieldStore
from imgpack.errors import DamagedError, ImageError, ImgpackError, warn
from imgpack.fields import Field, Mask, Pair
from imgpack.images import extension, frame_of
from imgpack.images.numbers import read_numbers
from imgpack.options import OpenOptions
from imgpack.readers.annotations.colours import read_colours
from imgpack.readers.annotations.companions import Companions
from imgpack.readers.annotations.gallery import Gallery
from imgpack.readers.caching import read_through_cache
from imgpack.readers.folders.listing import Listing, to_view
from imgpack.readers.formats.source import ForeignSource

_LOOKED_AT = 9  # samples, to tell what a field is like; each one is checked when it is packed or loaded


def blobs_of_files(name: str, files: Companions, gallery: Gallery, options: OpenOptions) -> dict[str, Blobs]:
    """By part."""
    found = files.matched(gallery, name)
    files.tree.index_dir = options.index_dir
    view = to_view(Listing(files.tree, images=files.files), "", {}, [])
    view.source.verify = options.verify
    read_through_cache(view.source, options)
    places = {key: row for row, key in enumerate(view.keys())}
    for image in gallery.wanted - found.keys():
        gallery.reject(image, f"it has no {name} in {files.where}")
    rows = np.array([places.get(found[image].key, 0) if image in found else 0 for image in range(len(gallery))])
    gallery.note(f"{name} in {files.where}", list(found))
    return {part: Blobs(view.source, rows[numbers.start : numbers.stop]) for part, numbers in gallery.numbers.items()}


def blobs_of_field(name: str, field: str, gallery: Gallery, options: OpenOptions) -> dict[str, Blobs]:
    blobs = {}
    for part, numbers in gallery.numbers.items():
        images = gallery.views[part].source
        if not isinstance(images, ForeignSource):
            raise ImgpackError(f"{field}: no such folder, and no pattern of files. Check the path.")
        source = images.other_field(field)
        read_through_cache(source, source.options)
        for row in np.flatnonzero(source.values("size", np.arange(len(numbers))) == 0).tolist():
            gallery.reject(numbers[row], f"it has no {name} in {field!r}")
        gallery.note(f"{name} in {field!r}", numbers)
        blobs[part] = Blobs(source)
    return blobs


def stores_of(field: Field, blobs: dict[str, Blobs]) -> dict[str, FieldStore]:
    return {part: FieldStore([field], blobs={field.name: own}) for part, own in blobs.items()}


def mask_field(name: str, where: str, blobs: dict[str, Blobs], gallery: Gallery, options: OpenOptions) -> Mask:
    """Of several, the table of colours is for those that are in colour."""
    masks, found = [mask for _, mask in _some(blobs, gallery)], []
    if any(extension(mask) == "jpg" for mask in masks):
        warn(f"{where}: its masks are JPEGs, whose numbers stray near edges. Threshold them, or save them as PNG.")
    for mask in masks:
        with contextlib.suppress(ImageError):
            found.append(read_numbers(mask, options.max_pixels))
    in_colour = sum(each.values.ndim == 3 for each in found)
    may_be_in_colour = in_colour or any(each.palette is not None for each in found) or len(options.named("masks")) == 1
    if options.mask_colours and may_be_in_colour:
        return Mask(name, *read_colours(str(options.mask_colours), options.encoding))
    if 2 * in_colour > len(found):
        remedy = "Give --mask-colours, a table with a line such as `road,128,64,128` for each class"
        raise ImgpackError(f"{where}: its masks are in colour. {remedy}; or --pairs, if they are pictures.")
    return Mask(name)


def pair_field(name: str, where: str, blobs: dict[str, Blobs], gallery: Gallery, options: OpenOptions) -> Pair:
    """At the scale that most have."""
    sizes = []
    for image, pair in _some(blobs, gallery):
        with contextlib.suppress(ImageError):
            sizes.append((frame_of(pair, options.max_pixels).size, frame_of(image, options.max_pixels).size))
    scales = Counter(filter(None, (Pair.fitting(name, *both) for both in sizes)))
    if sizes and not scales:
        cause = "its pictures are no whole multiple or fraction of the images: one is {} x {}, for {} x {}"
        raise ImgpackError(f"{where}: {cause.format(*sizes[0][0], *sizes[0][1])}. Crop or resize them to fit.")
    return scales.most_common(1)[0][0] if scales else Pair(name)


def _some(blobs: dict[str, Blobs], gallery: Gallery) -> Iterator[tuple[bytes, bytes]]:
    """A few images, each with its blob."""
    sound = gallery.sound()
    for image in sound[:: max(len(sound) // _LOOKED_AT, 1)][:_LOOKED_AT]:
        part = gallery.parts[image]
        rows, own = np.array([image - gallery.numbers[part].start]), blobs[part]
        with contextlib.suppress(DamagedError):
            yield gallery.views[part].source.encoded(rows)[0], own.source.encoded(own.rows(rows))[0]
