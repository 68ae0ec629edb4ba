"""Pictures that have a file for each band: `scenes/*/*_{band}.tif`, or `scenes/*/*_{B04,B03,B02}.tif`."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from imgpack.errors import DamagedError, ImageError, ImgpackError, OptionError, listed
from imgpack.images.rasters import Raster, WholeRaster, as_tiff, native_raster
from imgpack.images.rasters.base import is_marked
from imgpack.options import OpenOptions
from imgpack.readers.folders.names import PICTURE_SUFFIXES, is_hidden, suffix
from imgpack.readers.folders.patterns import expression_of
from imgpack.readers.folders.tree import Entry, Tree
from imgpack.storage.parts import HeldFile

_BANDS = re.compile(r"\{(band|[^{}/,]+(?:,[^{}/,]+)+)\}")
_TIFF_START = b"II*\0"


def names_bands(pattern: str) -> bool:
    return suffix(pattern) in PICTURE_SUFFIXES and _BANDS.search(pattern) is not None


def any_band(pattern: str) -> str:
    """The pattern of all the files."""
    return re.sub(r"\*?" + _BANDS.pattern + r"\*?", "*", pattern)


class StackTree(Tree):
    """Each of its files is a TIFF that is put together as it is read."""

    makes_files = True

    def __init__(self, files: Tree, pattern: str, options: OpenOptions) -> None:
        """The keys of `files` start where `pattern` does."""
        if not options.is_native:
            raise OptionError(f"{files.path}/{pattern}: this pattern stacks bands. Give --pixels native too.")
        self.path = files.path
        self.is_remote = files.is_remote
        self.selection = pattern
        self._files = files
        self._max_pixels = options.max_pixels
        self._nodata = options.nodata
        self._stacks = _grouped(files.walk(), pattern)
        if not self._stacks:
            raise ImgpackError(f"{files.path}: no files match {pattern}. Check the pattern.")
        if not (named := _named_bands(pattern)):
            sets = Counter(frozenset(stack) for stack in self._stacks.values())
            named = sorted(max(sets, key=lambda each: (sets[each], len(each), sorted(each))), key=_natural_order)
        self.bands = named

    def walk(self) -> Iterator[Entry]:
        for key, stack in self._stacks.items():
            problems = [f"{entry.key}: {entry.problem}" for entry in stack.values() if entry.problem]
            if lacking := [band for band in self.bands if band not in stack]:
                problems.append(f"it has no file for the bands {listed(lacking, 5)}")
            if others := [band for band in stack if band not in self.bands]:
                problems.append(f"it has bands that the other pictures lack ({listed(others, 5)})")
            yield Entry(key, sum(entry.size for entry in stack.values()), problem="; ".join(problems))

    def files_behind(self, keys: Iterable[str]) -> Iterable[str]:
        return self._files.files_behind(entry.key for key in keys for entry in self._stacks[key].values())

    def head(self, key: str) -> bytes:
        return _TIFF_START

    def read_file(self, key: str, most: int | None = None) -> bytes:
        keys = [self._stacks[key][band].key for band in self.bands]
        try:
            rasters = [native_raster(HeldFile(data), self._max_pixels) for data in self._files.read(keys)]
            return as_tiff(_stacked(rasters, self._nodata), compression=None)[:most]
        except ImageError as error:
            raise DamagedError(f"{self.path}/{key}: a file of its bands cannot be used: {error}.") from error


def _named_bands(pattern: str) -> list[str]:
    (inside, *_) = _BANDS.findall(pattern)
    return [] if inside == "band" else inside.split(",")


def _grouped(entries: Iterable[Entry], pattern: str) -> dict[str, dict[str, Entry]]:
    """By the picture's key, and by band. The band's name may stand in the pattern more than once."""
    first, *others = (expression_of(part).pattern for part in _BANDS.split(pattern)[::2])
    names = "|".join(map(re.escape, _named_bands(pattern))) or "[^/_]+"
    if _BANDS.split(pattern)[0].endswith("*"):
        first += r"(?:(?<!\d)|(?!\d))"  # the star takes no part of the band's number
    expression = re.compile(f"(?P<start>{first})(?P<band>{names})(?P<end>{'(?P=band)'.join(others)})", re.DOTALL)
    stacks: dict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        if not (entry.is_folder or is_hidden(entry.key)) and (match := expression.fullmatch(entry.key)):
            rest = match["end"].replace(match["band"], "") if len(others) > 1 else match["end"]
            stacks[f"{match['start']}\0{rest}"][match["band"]] = entry
    by_key = dict(zip(_keys_for(list(stacks)), stacks.values(), strict=True))
    if len(by_key) < len(stacks):
        raise ImgpackError(
            f"{pattern}: without the band's name, some pictures' names are the same. Rename those files."
        )
    return by_key


def _keys_for(names: list[str]) -> list[str]:
    """Each name has a NUL where the band's was. A picture that has a folder to itself is called after that."""
    stems = [re.sub(r"[-_. ]?\0", "", posixpath.splitext(name)[0]) for name in names]
    stems = ["/".join(filter(None, stem.split("/"))) for stem in stems]
    folders = [posixpath.dirname(name) for name in names]
    are_alone = len(set(folders)) == len(folders) and all(folder and "\0" not in folder for folder in folders)
    pairs = zip(folders, stems, strict=True)
    are_namesakes = all(posixpath.basename(folder) in posixpath.basename(stem) for folder, stem in pairs)
    if are_alone and are_namesakes:
        stems = folders
    return [f"{stem or 'picture'}.tif" for stem in stems]


def _natural_order(name: str) -> list[tuple[int, str]]:
    """B2 comes before B10, and Sentinel-2's B8A between B08 and B09."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.findall(r"\d+|\D+", name)]


def _stacked(rasters: list[Raster], nodata: float | None) -> Raster:
    """A coarser band's pixels are repeated, so that no new value arises."""
    finest = max(rasters, key=lambda raster: raster.size)
    width, height = finest.size
    planes = []
    for raster in rasters:
        across, down = raster.size
        if abs(across * height - down * width) >= max(width, height):
            raise ImageError(f"one is {across} x {down} and another {width} x {height}, so they show different areas")
        columns, rows = (
            (2 * np.arange(side) + 1) * own // (2 * side) for side, own in ((width, across), (height, down))
        )
        planes.append(raster.whole()[:, rows][:, :, columns])
    stack = WholeRaster.of(np.concatenate(planes))
    stack.nodata = _shared_mark(rasters) if nodata is None else nodata
    stack.geo_tags = finest.geo_tags
    return stack


def _shared_mark(rasters: list[Raster]) -> float | None:
    """A picture has one value for no data, which must not be a real value in any of its bands."""
    marks = {raster.nodata for raster in rasters if raster.nodata is not None and not np.isnan(raster.nodata)}
    remedy = "Give one value for all bands with --nodata"
    if len(marks) > 1:
        raise ImageError(f"they mark no data with different values ({listed(sorted(marks), 3)}). {remedy}")
    mark = next(iter(marks), None)
    if mark is not None and any(raster.nodata != mark and is_marked(raster.whole(), mark).any() for raster in rasters):
        raise ImageError(f"one marks no data with {mark:g}, which is a real value in another. {remedy}")
    return mark
