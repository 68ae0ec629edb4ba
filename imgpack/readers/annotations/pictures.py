"""Masks and paired images: files beside the images, or a second column of another tool's file."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator

import numpy as np

from imgpack.dataset import Blobs, FieldStore
from imgpack.dataset.converted import with_mask_converted
from imgpack.errors import DamagedError, ImageError, ImgpackError
from imgpack.fields import Field, Pair
from imgpack.images import frame_of
from imgpack.options import OpenOptions
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.companions import Companions
from imgpack.readers.annotations.mask_reading import mask_and_channel
from imgpack.readers.caching import read_through_cache
from imgpack.readers.folders.listing import Listing, to_view
from imgpack.readers.formats.source import ForeignSource

_LOOKED_AT = 9  # samples used to find the field's type; all are checked when they are packed or loaded
_MOST_LOOKED_AT = 500


def blobs_of_files(name: str, files: Companions, catalogue: ImageCatalogue, options: OpenOptions) -> dict[str, Blobs]:
    """Returns each part's blobs, from the files that match its images."""
    found = files.matched(catalogue, name)
    catalogue.with_entry.update(found)
    files.tree.index_dir = options.index_dir
    view = to_view(Listing(files.tree, images=files.files), "", {}, [])
    view.source.verify = options.verify
    read_through_cache(view.source, options)
    places = {key: row for row, key in enumerate(view.keys())}
    for image in catalogue.wanted - found.keys():
        catalogue.reject(image, f"it has no {name} in {files.where}")
    rows = np.array([places.get(found[image].key, 0) if image in found else 0 for image in range(len(catalogue))])
    catalogue.note(f"{name} in {files.where}", list(found))
    return {part: Blobs(view.source, rows[numbers.start : numbers.stop]) for part, numbers in catalogue.numbers.items()}


def blobs_of_column(name: str, column: str, catalogue: ImageCatalogue, as_array: bool) -> dict[str, Blobs]:
    blobs = {}
    for part, numbers in catalogue.numbers.items():
        if (source := catalogue.views[part].source.other_column(column, as_array)) is None:
            if as_array and os.path.isfile(column):
                remedy = "Give a folder with a .npy file for each image; or pack, and use `imgpack edit --add-fields`."
                raise ImgpackError(
                    f"{column}: it is one file, which does not say which image each row is for. {remedy}"
                )
            if os.path.isfile(column):
                remedy = "Give a folder with a picture for each image; boxes and outlines go to --annotations."
                raise ImgpackError(f"{column}: it is one file, and neither a folder nor an archive. {remedy}")
            raise ImgpackError(f"{column}: no such folder, and no pattern of files. Check the path.")
        if isinstance(source, ForeignSource):
            read_through_cache(source, source.options)
        for row in np.flatnonzero(source.values("size", np.arange(len(numbers))) == 0).tolist():
            catalogue.reject(numbers[row], f"it has no {name} in {column!r}")
        catalogue.note(f"{name} in {column!r}", numbers)
        blobs[part] = Blobs(source)
    return blobs


def _stores_of(field: Field, blobs: dict[str, Blobs]) -> dict[str, FieldStore]:
    return {part: FieldStore([field], blobs={field.name: own}) for part, own in blobs.items()}


def mask_stores(
    name: str, where: str, blobs: dict[str, Blobs], catalogue: ImageCatalogue, options: OpenOptions
) -> dict[str, FieldStore]:
    mask, channel = mask_and_channel(name, where, _masks(blobs, catalogue), options)
    stores = _stores_of(mask, blobs)
    if channel is None:
        return stores
    return {
        part: with_mask_converted(store, mask, options.max_pixels, channel=channel) for part, store in stores.items()
    }


def pair_stores(
    name: str, where: str, blobs: dict[str, Blobs], catalogue: ImageCatalogue, options: OpenOptions
) -> dict[str, FieldStore]:
    """Returns each part's field store of pairs, at the scale that most of a sample of them have."""
    sizes = []
    for image, pair in _some(blobs, catalogue):
        with contextlib.suppress(ImageError):
            sizes.append((frame_of(pair, options.max_pixels).size, frame_of(image, options.max_pixels).size))
    scales = Counter(filter(None, (Pair.fitting(name, *both) for both in sizes)))
    if sizes and not scales:
        cause = "its pictures are no whole multiple or fraction of the images: one is {} x {}, for {} x {}"
        raise ImgpackError(f"{where}: {cause.format(*sizes[0][0], *sizes[0][1])}. Crop or resize them to fit.")
    return _stores_of(scales.most_common(1)[0][0] if scales else Pair(name), blobs)


def _some(blobs: dict[str, Blobs], catalogue: ImageCatalogue) -> Iterator[tuple[bytes, bytes]]:
    """A few images, each with its blob."""
    for part, rows in _spread(catalogue, _LOOKED_AT):
        with contextlib.suppress(DamagedError):
            yield catalogue.views[part].source.encoded(rows)[0], blobs[part].source.encoded(blobs[part].rows(rows))[0]


def _masks(blobs: dict[str, Blobs], catalogue: ImageCatalogue) -> Iterator[bytes]:
    """Yields a few evenly spread masks, and then more, in case the first few are not informative."""
    places = [*_spread(catalogue, _LOOKED_AT), *_spread(catalogue, _MOST_LOOKED_AT)]
    for part, row in dict.fromkeys((part, rows.item()) for part, rows in places):
        with contextlib.suppress(DamagedError):
            yield blobs[part].source.encoded(blobs[part].rows(np.array([row])))[0]


def _spread(catalogue: ImageCatalogue, most: int) -> Iterator[tuple[str, np.ndarray]]:
    """Some images' parts, and their rows there."""
    sound = catalogue.sound()
    for image in sound[:: max(len(sound) // most, 1)][:most]:
        part = catalogue.parts[image]
        yield part, np.array([image - catalogue.numbers[part].start])
