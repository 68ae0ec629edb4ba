"""Settles whether a source's pictures are read as 8-bit RGB or in their own bands, and how many those are."""

import dataclasses
from collections import Counter
from collections.abc import Iterable

from imgpack.dataset import View
from imgpack.errors import DamagedError, ImageError, ImgpackError, OptionError, counted, warn
from imgpack.images.rasters import RGB, Bands, native_raster
from imgpack.options import OpenOptions, flag_of
from imgpack.parallel import ordered_map

_ASKED = 15  # pictures of each part, whose headers tell the number of bands


def with_pixels(views: dict[str, View], options: OpenOptions) -> dict[str, View]:
    """A pack or a Dataset that has native pixels decides for the sources that say nothing of theirs."""
    path = next(iter(views.values())).path
    settled = [view.bands for view in views.values() if view.bands]
    if options.pixels == "rgb" or not (settled or options.is_native):
        if given := [name for name in ("bands", "nodata") if getattr(options, name) is not None]:
            raise OptionError(f"{path}: {flag_of(given[0])} is for a picture's own bands. Give --pixels native too.")
        return {name: view.changed(new_bands=RGB) if view.bands else view for name, view in views.items()}
    for view in views.values():
        if view.source.has_rgb_tiles:
            remedy = "Open the pictures with pixels='native', and then take their tiles"
            raise OptionError(f"{view.path}: its tiles were cut from 8-bit RGB, so they cannot be native. {remedy}.")
    usual = settled[0] if settled else Bands(_usual_count(views.values(), options.max_pixels))

    def bands_of(view: View) -> Bands:
        bands = (view.bands or usual).choosing(options.bands, view.path)
        return bands if options.nodata is None else dataclasses.replace(bands, nodata=options.nodata)

    return {name: view.changed(new_bands=bands_of(view)) for name, view in views.items()}


def _usual_count(views: Iterable[View], max_pixels: int) -> int:
    """The pictures that have another are rejected when they are packed or loaded."""

    def count_of(sample: tuple[View, int]) -> int | str:
        view, index = sample
        try:
            return native_raster(view.source.file(int(view.rows([index])[0])), max(max_pixels, view.max_pixels)).count
        except (ImageError, DamagedError) as error:
            return str(error).rstrip(".")

    samples = [(view, index) for view in views for index in view.spread(_ASKED).tolist()]
    found = list(ordered_map(count_of, samples))
    counts = Counter(count for count in found if isinstance(count, int))
    if not samples:
        return 1

    def named(at: int) -> str:
        view, index = samples[at]
        return repr(view.keys([index])[0])

    path = samples[0][0].path
    if not counts:
        raise ImgpackError(f"{path}: none of the pictures tried can be read. Of {named(0)}: {found[0]}.")
    (usual, _), *others = counts.most_common()
    if others:
        odd = others[0][0]
        cause = f"{named(found.index(odd))} has {counted(odd, 'band')}, but most pictures have {usual}"
        warn(f"{path}: {cause}. Packing leaves out those that differ, and a loader names them.")
    return usual
