"""Decides once, for a whole field, how its files give numbers: by a table of colours, a channel or a threshold."""

import contextlib
from collections.abc import Iterable

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.converted import with_mask_converted
from imgpack.dataset.mask_survey import mask_values_in
from imgpack.errors import ImageError, ImgpackError, OptionError, warn
from imgpack.fields import Mask, class_masks
from imgpack.fields.mask_changes import IGNORED, CountFromZero, MaskChange, Threshold
from imgpack.images import extension
from imgpack.images.numbers import BRIGHTEST, COLOURS, Numbers, read_numbers
from imgpack.images.rasters import large_numbers
from imgpack.options import FIELD_NAMES, OpenOptions, flag_of
from imgpack.readers.annotations.colours import read_colours
from imgpack.storage.parts import HeldFile

_TELLING = 9  # this many informative masks are enough to decide how to read a field
_MOST_CLASS_COLOURS = 256  # a file with more is a photograph


def mask_and_channel(name: str, where: str, files: Iterable[bytes], options: OpenOptions) -> tuple[Mask, str | None]:
    """Returns the mask field, and the channel to read or None.

    With several fields, a colour table applies only to those in colour.
    """
    found, has_jpegs = _looked_at(files, options.max_pixels)
    is_alone = len(options.named("masks")) == 1
    holds_classes = is_alone or name == FIELD_NAMES["masks"]
    has_threshold = holds_classes and options.mask_threshold is not None
    if has_jpegs and not has_threshold:
        remedy = "If they mark one class, give --mask-threshold 127; else save them as PNG."
        warn(f"{where}: its masks are JPEGs, whose numbers stray near edges. {remedy}")
    if holds_classes and options.mask_channel:
        _check_channel(where, options.mask_channel, found)
        return Mask(name), options.mask_channel
    in_colour = [each for each in found if each.values.ndim == 3]
    if options.mask_colours and (in_colour or is_alone or any(each.palette is not None for each in found)):
        return Mask(name, *read_colours(str(options.mask_colours), options.encoding)), None
    if _lie_in_alpha(where, found):
        return Mask(name), "alpha"
    if has_threshold:
        return Mask(name), BRIGHTEST
    if 2 * len(in_colour) > len(found):
        remedy = "Give --mask-colours, a table with a line such as `road,128,64,128` for each class"
        others = "--mask-channel, if alpha or one colour holds the numbers; or --pairs, if they are pictures"
        raise ImgpackError(f"{where}: its masks are in colour. {remedy}; {others}.")
    return Mask(name), COLOURS if any(each.alpha is not None for each in found) else None


def _looked_at(files: Iterable[bytes], max_pixels: int) -> tuple[list[Numbers], bool]:
    """Decodes the first few masks, and more while they are blank and have alpha. Also returns whether any is a JPEG."""
    found: list[Numbers] = []
    has_jpegs = False
    telling = 0
    for data in files:
        has_jpegs |= extension(data) == "jpg"
        with contextlib.suppress(ImageError):
            large = large_numbers(HeldFile(data), max_pixels)
            numbers = Numbers(large.glimpses()[0], large.palette) if large else read_numbers(data, max_pixels)
            tells = numbers.alpha is None or numbers.is_matte or not numbers.is_blank
            telling += tells
            if tells or len(found) < _TELLING:
                found.append(numbers)
        if telling == _TELLING:
            break
    return found, has_jpegs


def _lie_in_alpha(where: str, found: list[Numbers]) -> bool:
    """Whether the masks are in the alpha channel, as a matte on a blank picture or as a cut-out photograph."""
    with_alpha = [(each, each.alpha) for each in found if each.alpha is not None]
    in_alpha = sum(each.is_matte or (np.ptp(alpha) > 0 and _is_photograph(each)) for each, alpha in with_alpha)
    in_colours = sum(not each.is_blank and not _is_photograph(each) for each, _ in with_alpha)
    if not (in_alpha or in_colours):
        return any(not alpha.any() for _, alpha in with_alpha)  # all are empty or full
    if in_alpha and in_colours:
        taken, other = ("alpha", "red") if in_alpha > in_colours else ("colours", "alpha")
        cause = f"some of its masks lie in the alpha channel and some in the colours; all are read from the {taken}"
        warn(f"{where}: {cause}. Give --mask-channel {other} for the other reading.")
    return in_alpha > in_colours


def _is_photograph(found: Numbers) -> bool:
    return (
        found.values.ndim == 3 and len(np.unique(found.values[::4, ::4].reshape(-1, 3), axis=0)) > _MOST_CLASS_COLOURS
    )


def _check_channel(where: str, channel: str, found: list[Numbers]) -> None:
    if found and channel == "alpha" and all(each.alpha is None for each in found):
        raise OptionError(f"{where}: its masks have no alpha channel. Leave --mask-channel out.")


def with_mask_options(view: View, options: OpenOptions) -> View:
    """Applies the mask threshold. It also applies `label_base` to the masks, if there are no labels or objects."""
    if options.mask_channel and not class_masks(view.fields.fields):
        raise _no_class_mask(view, "--mask-channel")
    if options.mask_threshold is not None and not _was_packed_with(view, options, "mask_threshold"):
        _warn_if_none_is_above(view, options.mask_threshold)
        view = _changed(view, Threshold(options.mask_threshold), "--mask-threshold")
    shifts_masks = options.label_base == 1 and view.fields.masks and not view.classified.exist
    if shifts_masks and not _was_packed_with(view, options, "label_base"):
        _check_255_is_no_class(view)
        view = _changed(view, CountFromZero(), "--label-base")
    return view


def _was_packed_with(view: View, options: OpenOptions, name: str) -> bool:
    """Whether the pack already had this option applied; if so, it warns.

    Users often pass the same options for a folder and its pack.
    """
    manifest = view.source.manifest
    if options.masks or not manifest or manifest.options.get(name) != getattr(options, name):
        return False
    warn(f"{view.path}: its masks were packed with this {flag_of(name)}, so it is not applied again.")
    return True


def _greatest_value(view: View) -> float:
    """Returns the greatest value in a sample of the class masks."""
    held = mask_values_in(view)
    return max((value for mask in class_masks(view.fields.fields) for value in held.get(mask.name, [])), default=0)


def _warn_if_none_is_above(view: View, threshold: float) -> None:
    greatest = _greatest_value(view)
    if 0 < greatest <= threshold:
        cause = f"a sample of its masks goes up to only {greatest:g}, so --mask-threshold {threshold:g} empties them"
        warn(f"{view.path}: {cause}. Give a lower threshold, or none.")


def _check_255_is_no_class(view: View) -> None:
    if _greatest_value(view) > IGNORED:
        cause = f"its masks go beyond {IGNORED}, so --label-base cannot use {IGNORED} for pixels of no class"
        raise OptionError(f"{view.path}: {cause}. Renumber them with --class-map, which can turn 0 into -1.")


def _changed(view: View, change: MaskChange, flag: str) -> View:
    store = view.fields
    if not (masks := class_masks(store.fields)):
        raise _no_class_mask(view, flag)
    for mask in masks:
        if mask.classes:
            cause = f"the values of its {mask.name} have names, which {flag} would put out of step"
            raise OptionError(f"{view.path}: {cause}. Change them with --class-map.")
        store = with_mask_converted(store, mask, view.max_pixels, change)
    return view.changed(new_fields=store)


def _no_class_mask(view: View, flag: str) -> OptionError:
    if view.fields.masks:
        return OptionError(f"{view.path}: {flag} is for one of its masks. Call that one {FIELD_NAMES['masks']!r}.")
    return OptionError(f"{view.path}: {flag} describes masks, and it has none. Name them with --masks.")
