"""Shrinks every picture to a thumbnail, with the loader's decoders. Of a large JPEG, that needs only the DC terms."""

import contextlib
import functools
import hashlib
from typing import Annotated, NamedTuple

import numpy as np
from PIL import Image

from imgpack.dataset import View, around_damage
from imgpack.errors import DamagedError, ImageError, MissingExtraError
from imgpack.images import MIRRORED, UPRIGHT, Decoder, Facts, as_array, holds_pixels, sizes_of, swaps_sides, turn
from imgpack.images.decode import Buffer, decode_with_alpha, extension
from imgpack.images.examine import probe_chunk
from imgpack.images.jpeg.crops import decode_with_libjpeg
from imgpack.images.placements import Cells, Placements, place
from imgpack.images.placing import FillTasks, SourceImages, fill_from_pngs, fill_placements, largest_box
from imgpack.images.planar import Planar
from imgpack.images.rasters.resampling import as_floats
from imgpack.images.resize.filters import Patch, resize_into
from imgpack.images.resize.rois import make_rois
from imgpack.images.tones import ValueRange, opaque
from imgpack.kernels.arrays import Holding, Integers
from imgpack.kernels.ragged import Ragged

SIDE = 32
COLOUR_SIDE = 8
UNREAD = 0  # in place of a checksum
_LUMA = np.array([77, 150, 29], np.uint16)  # JPEG's weights, in 256ths


class Thumbnails(NamedTuple):
    """The arrays have a row for each picture. An image that cannot be decoded has a black thumbnail."""

    grey: Annotated[np.ndarray, Holding(np.uint8, 3)]  # N x SIDE x SIDE
    colour: Annotated[np.ndarray, Holding(np.int8, 4)]  # N x 2 x 8 x 8: (red - grey) / 2, and the same of blue
    short_sides: Integers  # of the pictures themselves; 0 if it cannot be decoded

    @classmethod
    def blank(cls, count: int) -> "Thumbnails":
        colour = np.zeros((count, 2, COLOUR_SIDE, COLOUR_SIDE), np.int8)
        return cls(np.zeros((count, SIDE, SIDE), np.uint8), colour, np.zeros(count, np.int64))

    @classmethod
    def of(cls, planes: np.ndarray, short_sides: np.ndarray) -> "Thumbnails":
        """From RGB pixels, N x 3 x SIDE x SIDE."""
        red, green, blue = (planes[:, channel] * _LUMA[channel : channel + 1] for channel in range(3))
        grey = ((red + green + blue + 128) >> 8).astype(np.uint8)
        step = SIDE // COLOUR_SIDE
        differences = planes[:, ::2].astype(np.int16) - grey[:, None]
        rows = functools.reduce(np.add, (differences[:, :, at::step] for at in range(step)))
        sums = functools.reduce(np.add, (rows[..., at::step] for at in range(step)))
        return cls(grey, ((sums + step**2) // (2 * step**2)).astype(np.int8), short_sides)

    def take(self, rows: np.ndarray) -> "Thumbnails":
        return Thumbnails(*(column[rows] for column in self))

    def put(self, rows: np.ndarray, others: "Thumbnails") -> None:
        for column, values in zip(self, others, strict=True):
            column[rows] = values

    def as_stored(self, orientation: int) -> "Thumbnails":
        """As they would look if their files lost this EXIF orientation."""
        mirrored = tuple(axis for axis, is_so in zip((-1, -2), MIRRORED[orientation], strict=True) if is_so)
        grey, colour = (np.flip(pixels, mirrored) for pixels in (self.grey, self.colour))
        if swaps_sides(orientation):
            grey, colour = (pixels.swapaxes(-1, -2) for pixels in (grey, colour))
        return Thumbnails(grey, colour, self.short_sides)


class Tones(NamedTuple):
    """The `value_range` and `background` options of `pack`."""

    value_range: ValueRange | None = None
    background: str | None = None


class Shrunk(NamedTuple):
    """What one reading of some samples gives."""

    thumbnails: Thumbnails
    orientations: np.ndarray
    checksums: np.ndarray  # of each file's bytes, or UNREAD


def shrink(view: View, indices: np.ndarray, tones: Tones) -> Shrunk:
    rows = view.rows(indices)
    if view.bands:
        return _shrink_native(view, rows)
    files = _read(view, rows)
    is_sound = files.ends > files.starts
    if (facts := view.source.facts(rows)) is None:
        facts, is_sound = _probed(files, view.max_pixels)
    is_sound &= facts["width"] * facts["height"] <= view.max_pixels
    planes = np.zeros((len(rows), 3, SIDE, SIDE), np.uint8)
    if (sound := np.flatnonzero(is_sound)).size:
        sources = SourceImages(facts[sound], files.take(sound), view.source.seek_chunk(rows[sound]))
        planes[sound], is_sound[sound] = _decoded(sources, tones, view.max_pixels)
    thumbnails = Thumbnails.of(planes, sizes_of(facts).min(axis=1) * is_sound)
    checksums = np.array([_checksum(files.item(at)) for at in range(len(rows))], np.int64)
    return Shrunk(thumbnails, np.where(is_sound, facts["orientation"], UPRIGHT), checksums)


def _shrink_native(view: View, rows: np.ndarray) -> Shrunk:
    """Makes grey thumbnails from the mean of the bands, stretched to run from black to white."""
    planes = np.zeros((len(rows), 3, SIDE, SIDE), np.uint8)
    short_sides = np.zeros(len(rows), np.int64)
    files = _read(view, rows)
    for at, row in enumerate(rows.tolist()):
        with contextlib.suppress(ImageError, DamagedError, MissingExtraError):
            raster = view.raster(row)
            grey = np.nan_to_num(as_floats(raster.whole(), raster.nodata)).mean(axis=0)
            small = np.asarray(Image.fromarray(grey).resize((SIDE, SIDE), Image.Resampling.BILINEAR))
            planes[at] = np.rint((small - small.min()) * (255 / (np.ptp(small) or 1)))
            short_sides[at] = min(raster.size)
    checksums = np.array([_checksum(files.item(at)) for at in range(len(rows))], np.int64)
    return Shrunk(Thumbnails.of(planes, short_sides), np.full(len(rows), UPRIGHT), checksums)


def _checksum(data: Buffer) -> int:
    """A 64-bit hash. The index's CRC is too short: among a million files, a hundred pairs share one by chance."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "big", signed=True) if len(data) else UNREAD


def _read(view: View, rows: np.ndarray) -> Ragged:
    """Reads the rows' files. A damaged sample comes back empty."""
    try:
        return view.source.read_chunk(rows)
    except DamagedError:
        items = around_damage(view.source.read, rows)
        return Ragged.of([b"" if isinstance(item, DamagedError) else item for item in items])


def _probed(files: Ragged, max_pixels: int) -> tuple[np.ndarray, np.ndarray]:
    """Each file's facts, and whether its header could be read."""
    try:
        facts, errors = probe_chunk(files, max_pixels)
    except MissingExtraError:
        is_heif = np.array([extension(files.item(at)) == "heic" for at in range(len(files.starts))])
        facts, errors = probe_chunk(files._replace(ends=np.where(is_heif, files.starts, files.ends)), max_pixels)
    return facts, ~np.isin(np.arange(len(facts)), list(errors))


def _decoded(sources: SourceImages, tones: Tones, max_pixels: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, N x 3 x SIDE x SIDE, and whether each picture could be decoded."""
    facts = sources.facts
    count = len(sources.facts)
    sizes = np.full((count, 2), SIDE)
    rois = make_rois(0, sizes_of(facts), 0, sizes_of(facts))
    # This takes only the DC terms of a JPEG of 512 pixels a side or more. Of smaller ones they would give a blurred
    # thumbnail, which finds fewer copies, and save little: Huffman decoding is most of the work.
    placements = place(rois, sizes, np.zeros(count, bool), facts, Cells.single(0 * sizes, sizes), dct_scaling=True)
    out = Planar.over(np.zeros(Planar.bytes_for(sizes), np.uint8), sizes)
    left = np.arange(count)
    tasks = FillTasks(left, left, np.zeros((count, 3), np.uint8))
    # Loose JPEGs have no seek records, and need not wait for the largest kernel to compile.
    if (sources.records.ends > sources.records.starts).any() or holds_pixels(facts["decoder"]).any():
        left = fill_placements(sources, placements, tasks, largest_box(placements.boxes), out)
    if not any(tones):
        left = fill_from_pngs(sources, placements, tasks, left, False, out)
    is_sound = np.ones(count, bool)
    for at in left.tolist():
        data = sources.files.item(at)
        its_facts = Facts(*facts[at].tolist())
        try:
            if not _by_libjpeg(data, its_facts, placements, at, out):
                _by_pillow(data, tones, max_pixels, placements, at, out)
        except (ImageError, MissingExtraError):
            is_sound[at] = False
    return out.stacked(), is_sound


def _by_libjpeg(data: Buffer, facts: Facts, placements: Placements, at: int, out: Planar) -> bool:
    if facts.decoder == Decoder.JPEG:
        with contextlib.suppress(ValueError):
            stored_size = turn(facts.width, facts.height, facts.orientation)
            pixels, patch = decode_with_libjpeg(data, b"", placements.boxes[at], *stored_size)
            resize_into(as_array(pixels.data), patch, placements.rois[at], placements.spots[at], out.image(at))
            return True
    return False


def _by_pillow(data: Buffer, tones: Tones, max_pixels: int, placements: Placements, at: int, out: Planar) -> None:
    image = opaque(decode_with_alpha(data, max_pixels, tones.value_range).image, tones.background)
    size = np.array(image.size)
    spot = placements.spots[at].copy()
    spot["turned"] = False  # Pillow has done that
    patch = Patch(0, 0, image.width, image.height, 3 * image.width, 0)
    resize_into(as_array(image.tobytes()), patch, make_rois(0, size, 0, size), spot, out.image(at))
