"""`--group-by` and `--group-duplicates`: which samples must stay in one split."""

import numpy as np
import pyarrow.compute as pc

from imgpack.dataset import View
from imgpack.dataset.view import TILE_OF
from imgpack.errors import ImgpackError, counted, listed, warn
from imgpack.options import NO_BACKGROUND, PackOptions

# A group above both this count and this share gets a warning.
_LARGE = 20
_LARGE_SHARE = 0.1


def group_names(view: View, options: PackOptions) -> list[str] | None:
    """The name of each sample's group, or None if there are no groups. By default a picture's tiles are a group."""
    names = _pictures_of_tiles(view) if options.group_by is None else _values_of(view, options.group_by)
    if not options.group_duplicates:
        return names
    from imgpack.duplicates import Tones, find_copies  # other packs need not load its kernels

    background = None if options.background == NO_BACKGROUND else options.background
    tones = Tones(options.value_range, background)  # type: ignore[arg-type]
    firsts = find_copies([view], tones, options.workers, options.progress).groups
    _warn_of_a_large_group(view, firsts)
    return _merged(names or view.keys(), firsts)


def warn_of_divided_groups(view: View, names: list[str], settled: dict[str, str]) -> None:
    """A new sample can link two groups that were packed in different splits. Packed samples never move."""
    first_of: dict[str, str] = {}
    divided: dict[str, str] = {}
    for key, name in zip(view.keys(), names, strict=True):
        if key in settled and settled[first_of.setdefault(name, key)] != settled[key]:
            divided.setdefault(name, f"{first_of[name]!r} and {key!r}")
    if divided:
        cause = f"{counted(len(divided), 'group')} already had samples in two splits, such as {min(divided.values())}"
        warn(f"{view.path}: {cause}. They stay there; pack into a new folder to split afresh.")


def _pictures_of_tiles(view: View) -> list[str] | None:
    """The key of the picture that each tile was cut from, or None if there are no tiles."""
    if not pc.any(pc.match_substring(view.column("extras"), f'"{TILE_OF}"')).as_py():
        return None
    return [str(row.get(TILE_OF, key)) for key, row in zip(view.keys(), view.extras(np.arange(len(view))), strict=True)]


def _values_of(view: View, column: str) -> list[str]:
    extras = view.extras(np.arange(len(view)))
    if lacking := [at for at, row in enumerate(extras) if row.get(column) in (None, "")]:
        columns = listed(map(repr, dict.fromkeys(name for row in extras for name in row)), 10) or "none"
        cause = f"{len(lacking):,} samples, such as {view.keys(lacking[:1])[0]!r}, have no {column!r} to group by"
        raise ImgpackError(f"{view.path}: {cause}. Give it in a table with --labels; the extra columns are {columns}.")
    return [str(row[column]) for row in extras]


def _merged(names: list[str], firsts: np.ndarray) -> list[str]:
    """Groups that hold copies of one picture become one, under the least of their names."""
    renamed: dict[str, str] = {}

    def latest(name: str) -> str:
        while name in renamed:
            renamed[name] = renamed.get(renamed[name], renamed[name])  # which keeps later walks short
            name = renamed[name]
        return name

    for copy in np.flatnonzero(firsts != np.arange(len(firsts))):
        kept, other = sorted((latest(names[copy]), latest(names[firsts[copy]])))
        if other != kept:
            renamed[other] = kept
    return list(map(latest, names))


def _warn_of_a_large_group(view: View, firsts: np.ndarray) -> None:
    sizes = np.bincount(firsts)
    if sizes.max() > max(_LARGE, _LARGE_SHARE * len(view)):
        (key,) = view.keys([int(sizes.argmax())])
        cause = f"{sizes.max():,} of the {len(view):,} images are copies of {key!r}, or of its copies"
        remedy = "`imgpack info --near-duplicates --json` lists them."
        warn(f"{view.path}: {cause}. They go to one split, so the shares may be missed. {remedy}")
