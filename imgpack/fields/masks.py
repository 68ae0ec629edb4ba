"""A number for each pixel: a class, an id or a depth. The numbers are never blended."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from imgpack.errors import ImageError
from imgpack.fields.field import Field, PaintedField
from imgpack.fields.moves import Routes
from imgpack.images import Frame, turn
from imgpack.images.numbers import Numbers, read_numbers, write_numbers
from imgpack.images.rasters import LARGE, MappedRaster, Raster, WholeRaster, large_numbers
from imgpack.images.rasters.striped_png import as_striped_png
from imgpack.options import FIELD_NAMES
from imgpack.storage.parts import FileParts, HeldFile

_GREYS = np.arange(256).repeat(3).reshape(-1, 3)


@dataclasses.dataclass(frozen=True)
class Mask(PaintedField):
    classes: list[str] = dataclasses.field(default_factory=list)  # what its numbers stand for, if that is known
    colours: list[int] = dataclasses.field(default_factory=list)  # each number's, as 0xRRGGBB, if files are in colour
    kind = "mask"

    def raster(self, file: FileParts, max_pixels: int) -> Raster:
        """Its numbers, as they are stored. A large file is decoded in parts, if it can be."""
        if large := large_numbers(file, max_pixels):
            return MappedRaster(large, 1, lambda planes: self.numbers_in(Numbers(planes[0], large.palette))[None])
        return WholeRaster.of(self.numbers_in(read_numbers(file.whole(), max_pixels))[None])

    def part(self, name: str, content: bytes, frame: Frame, max_pixels: int) -> np.ndarray:
        return np.array(self.upright(self.raster(HeldFile(content), max_pixels), frame).whole()[0])

    def packed(self, content: bytes, frame: Frame, size: tuple[int, int], max_pixels: int) -> bytes:
        return self.packed_with_numbers(content, frame, size, max_pixels)[0]

    def packed_with_numbers(
        self, content: bytes, frame: Frame, size: tuple[int, int], max_pixels: int
    ) -> tuple[bytes, np.ndarray]:
        """Returns the packed file and its values.

        A large mask is stored so that any rows can be decoded alone. If it is stored so already, only the distinct
        values of each block are returned.
        """
        if size == frame.size and large_numbers(HeldFile(content), max_pixels):
            raster = self.raster(HeldFile(content), max_pixels)
            if raster.size == size:
                return content, np.concatenate([np.unique(raster.read(block)) for block in raster.blocks()])[None]
        stored = read_numbers(content, max_pixels)
        values = self._upright(self.numbers_in(stored), frame)
        if size != frame.size:
            values = _moved(values, Routes.resizing(frame.size, size))
        has_strips = values.size >= LARGE and values.dtype in (np.uint8, np.uint16)
        if values is stored.values and not has_strips:
            return content, values
        colours = np.array(self.colours, ">u4").view(np.uint8).reshape(-1, 4)[:, 1:]
        write = as_striped_png if has_strips else write_numbers
        return write(values, colours if self.colours else stored.palette), values

    def conflict_with(self, other: "Mask") -> str | None:
        shared = min(len(self.classes), len(other.classes))
        if self.colours != other.colours or self.classes[:shared] != other.classes[:shared]:
            return "numbers its classes or colours differently"
        return None

    def numbers_in(self, stored: Numbers) -> np.ndarray:
        if not self.colours:
            if (values := stored.likeliest).ndim == 3:
                raise ImageError("it is in colour; give the colours' table with --mask-colours, or a --mask-channel")
            return values
        values, palette, _ = stored
        if values.dtype != np.uint8:
            return values
        if values.ndim == 3:
            shown, places = np.unique(_as_one_number(values), return_inverse=True)
        else:
            shown = _as_one_number(_GREYS if palette is None else palette)
            places = values
        numbers = {colour: number for number, colour in enumerate(self.colours)}
        table = np.array([numbers.get(colour, -1) for colour in shown.tolist()], np.int32)
        classes = table.take(places.reshape(values.shape[:2]), mode="clip")
        if classes.min() < 0:
            colour = shown.take(places.flat[classes.argmin()], mode="clip")
            raise ImageError(f"its colour #{colour:06x} is not in the table of --mask-colours")
        return classes.astype(np.min_scalar_type(len(self.colours) - 1))

    def upright(self, raster: Raster, frame: Frame) -> Raster:
        """Its size tells whether it was drawn before or after the picture's EXIF rotation."""
        if raster.size == frame.size:
            return raster
        if raster.size != turn(*frame):
            raise ImageError("it is {} x {}, but the picture is {} x {}".format(*raster.size, *frame.size))
        return WholeRaster.of(_moved(raster.whole()[0], Routes.turning_upright(frame))[None])

    def _upright(self, values: np.ndarray, frame: Frame) -> np.ndarray:
        is_upright = values.shape[::-1] == frame.size
        return values if is_upright else self.upright(WholeRaster.of(values[None]), frame).whole()[0]


def class_masks(fields: Sequence[Field]) -> list[Mask]:
    """The masks of classes, not of depths or ids: those with class names, the one called "mask", or the only one."""
    masks = [field for field in fields if isinstance(field, Mask)]
    with_classes = [mask for mask in masks if mask.classes]
    with_usual_name = [mask for mask in masks if mask.name == FIELD_NAMES["masks"]]
    return with_classes or with_usual_name or (masks if len(masks) == 1 else [])


def _moved(values: np.ndarray, route: Routes) -> np.ndarray:
    from imgpack.fields.nearest import painted

    return painted(values, route)


def _as_one_number(colours: np.ndarray) -> np.ndarray:
    return colours.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
