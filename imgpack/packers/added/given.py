"""Reads what a user gives for one field, in any of its forms, as batches of samples and their values."""

import contextlib
import functools
import itertools
import mmap
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from imgpack.dataset import View
from imgpack.dataset.index import each_key, encode_key
from imgpack.dataset.spill import in_one_piece
from imgpack.errors import ImgpackError, OptionError, explained, listed
from imgpack.fields.arrays import arrays_in, holds_arrays, is_array
from imgpack.kernels.ragged import ranges
from imgpack.options import OpenOptions
from imgpack.readers.labels.files import is_parquet, read_table
from imgpack.readers.labels.matching import Matcher
from imgpack.readers.labels.numbers import extra_values
from imgpack.readers.labels.table import ID_NAMES, plain
from imgpack.readers.python.pictures import names_a_picture
from imgpack.storage import join
from imgpack.tables import as_arrow, is_columns, is_frame, may_have_ids, names_images, with_index_as_column

# How much is read at a time.
_PIECE_BYTES = 8 << 20
_PIECE_ROWS = 4096


class GivenValues(NamedTuple):
    numbers: np.ndarray  # of the samples, which count through the splits end to end
    values: Any  # one for each: a list, an array or a tensor


class Samples:
    """Finds the samples of a pack, or of all its splits, by their keys. It takes 16 bytes a sample."""

    def __init__(self, views: dict[str, View], path: str) -> None:
        self.views = views
        self.path = path
        self.starts = np.cumsum([0, *map(len, views.values())])
        self._keys = [in_one_piece(view.column("key")) for view in views.values()]
        self._sorted: list[tuple[np.ndarray, np.ndarray]] = []  # for each split: its keys' hashes, and their rows

    @functools.cached_property
    def matcher(self) -> Matcher:
        return Matcher([(view.path, key) for view in self.views.values() for key in each_key(view.column("key"))])

    def key(self, number: int) -> str:
        at = int(np.searchsorted(self.starts, number, "right")) - 1
        split, view = list(self.views.items())[at]
        return join(split, view.keys([number - self.starts[at]])[0])

    def is_key(self, value: Any) -> bool:
        return isinstance(value, str) and any(self._named([value], at).size for at in range(len(self.views)))

    def found(self, keys: Sequence[str], name: str, loosely: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The samples that have these keys, and each one's index in `keys`. A key may start with its split's name."""
        numbers = [np.arange(0)]
        places = [np.arange(0)]
        owners = np.zeros(len(keys), np.int64)
        for at in range(len(self.views)):
            own_places, rows = self._named(keys, at)
            numbers.append(rows + self.starts[at])
            places.append(own_places)
            owners[np.unique(own_places)] += 1
        if (owners > 1).any():
            cause = f"{keys[int(owners.argmax())]!r} is in several splits"
            raise ImgpackError(f"{self.path}: {cause}. Edit each split's folder, or put its name and a / in front.")
        for place in np.flatnonzero(owners == 0).tolist():
            number = self._loosely(keys[place], name) if loosely else self._unknown(keys[place], name)
            numbers.append(np.array([number]))
            places.append(np.array([place]))
        return np.concatenate(numbers), np.concatenate(places)

    def _named(self, keys: Sequence[str], at: int) -> np.ndarray:
        """As `_in_split`, but a key may start with the split's name."""
        split = list(self.views)[at]
        spellings = [keys, [key.removeprefix(f"{split}/") for key in keys]] if split else [keys]
        return np.unique(np.hstack([self._in_split(at, each) for each in spellings]), axis=1)

    def _in_split(self, at: int, keys: Sequence[str]) -> np.ndarray:
        """Two rows: indices into `keys`, and the split's rows that have those keys. A pack may repeat a key."""
        while len(self._sorted) <= at:
            own = self._keys[len(self._sorted)]
            hashes = np.fromiter(map(hash, each_key(own)), np.int64, len(own))
            order = np.argsort(hashes, kind="stable")
            self._sorted.append((hashes[order], order))
        hashes, order = self._sorted[at]
        wanted = np.fromiter(map(hash, keys), np.int64, len(keys))
        firsts = hashes.searchsorted(wanted)
        ends = hashes.searchsorted(wanted, "right")
        places = np.repeat(np.arange(len(keys)), ends - firsts)
        rows = order[ranges(firsts, ends - firsts)]
        stored = self._keys[at].take(rows).to_pylist()
        agree = np.array(
            [encode_key(keys[place]) == key for place, key in zip(places.tolist(), stored, strict=True)], bool
        )
        return np.stack([places[agree], rows[agree]])

    def _loosely(self, key: str, name: str) -> int:
        """Matches a key as a label table's ids are matched: by a path's end, with or without the extension."""
        images = self.matcher.find(key).images
        return images[0] if len(images) == 1 else self._unknown(key, name)

    def _unknown(self, key: str, name: str) -> int:
        cause = f"{name!r} is given for {key!r}, which names no one sample of the pack"
        raise ImgpackError(f"{self.path}: {cause}. Its keys are like {self.key(0)!r}.")


def pieces_of(
    given: Any, name: str, samples: Samples, options: OpenOptions, are_captions: bool
) -> Iterator[GivenValues]:
    if isinstance(given, str | os.PathLike):
        given = _from_file(os.path.expanduser(given), name, samples, options)
    if hasattr(given, "iloc") and given.ndim == 1 and may_have_ids(given.index):
        given = given.to_frame(name)
    if isinstance(given, Sequence) and given and (columns := _columns_of_rows(given, name, samples, options)):
        return _of_columns(columns, name, samples, options, are_captions)
    if is_columns(given) and names_images(given, options.id_column) and not all(map(samples.is_key, given)):
        return _of_columns(given, name, samples, options, are_captions)
    if is_frame(given):
        return _of_columns(_columns_of(given, name), name, samples, options, are_captions)
    if isinstance(given, Mapping):
        return _by_keys(list(given), list(given.values()), name, samples)
    if is_array(given) or isinstance(given, pa.Array | pa.ChunkedArray):
        return _in_order(given, name, samples)
    if isinstance(given, Sequence) and given and not _is_batch(given[0]):
        return _in_order(given, name, samples)
    if isinstance(given, Iterable):
        return _of_batches(given, name, samples)
    raise OptionError(f"{name!r} is given as {type(given).__name__}; expected an array, a table, or batches with keys.")


def _from_file(path: str, name: str, samples: Samples, options: OpenOptions) -> Any:
    if not os.path.isfile(path):
        raise ImgpackError(f"{path}: no such file or folder, to take {name!r} from. Check the path.")
    try:
        with explained(path, "Check the path."):
            if path.endswith(".npy"):
                return np.load(path, mmap_mode="r")
            if is_parquet(path):
                return pq.read_table(path)
    except (ValueError, EOFError, pa.ArrowException) as error:
        raise ImgpackError(f"{path}: it cannot be read ({error}). Save it again.") from error
    table = read_table(path, options.encoding, lambda cell: bool(samples.matcher.find(cell).images))
    ids = _id_column(list(table.columns), options, name)
    return {
        name: table.columns[name].cells() if name == ids else extra_values(table, name, options.decimal)
        for name in table.columns
    }


def _columns_of(frame: Any, name: str) -> dict[str, Any]:
    if hasattr(frame, "iloc"):  # its cells may be arrays or pictures, which Arrow would refuse
        frame = with_index_as_column(frame, "key")
        return {str(name): cells.tolist() for name, cells in frame.astype(object).where(frame.notna(), None).items()}
    table = as_arrow(frame, name)
    return dict(zip(table.column_names, table.columns, strict=True))


def _columns_of_rows(rows: Sequence[Any], name: str, samples: Samples, options: OpenOptions) -> dict[str, Any] | None:
    """Makes columns from dicts with a key, or from (key, text) pairs. None if the first row names no sample."""

    def is_id(cell: Any) -> bool:
        return samples.is_key(cell) or names_a_picture(cell)

    first = rows[0]
    ids = options.id_column or "key"
    if isinstance(first, Mapping) and is_id(first.get(ids)):
        if all(isinstance(row, Mapping) for row in rows):
            return {column: [row.get(column) for row in rows] for column in first}
    elif _is_pair(first) and isinstance(first[1], str) and is_id(first[0]):
        are_values = isinstance(first, list) and is_id(first[1])  # such as a sample's two nearest neighbours
        if not are_values and all(map(_is_pair, rows)):
            return {ids: [key for key, _ in rows], name: [text for _, text in rows]}
    return None


def _id_column(names: list[str], options: OpenOptions, name: str) -> str:
    usual = [each for each in names if plain(each) in ID_NAMES and each != name]
    usual = ["key"] if "key" in names else usual
    found = [options.id_column] if options.id_column else usual or names[:1]
    if len(found) != 1 or found[0] not in names or len(names) < 2:
        present = listed(map(repr, names), 12)
        cause = f"The table for {name!r} needs a column of keys and one of values, and has {present}"
        raise OptionError(f"{cause}. Name the column of keys with id_column.")
    return found[0]


def _of_columns(
    columns: Mapping[str, Any], name: str, samples: Samples, options: OpenOptions, are_captions: bool
) -> Iterator[GivenValues]:
    ids = _id_column(list(columns), options, name)
    others = [name] if name in columns else [each for each in columns if each != ids]
    if len(others) != 1:
        raise OptionError(
            f"The table has no column {name!r}, but {listed(map(repr, others), 12)}. Rename one, or the field."
        )
    keys = _cells(columns[ids], slice(None))
    values = columns[others[0]]
    if are_captions:  # each row has one caption, so an image may have several rows
        by_key: dict[Any, list[Any]] = defaultdict(list)
        for key, cell in zip(keys, _cells(values, slice(None)), strict=True):
            by_key[key] += [cell] if isinstance(cell, str) or not isinstance(cell, Iterable) else list(cell)
        keys = list(by_key)
        values = list(by_key.values())
    return _by_keys(keys, values, name, samples)


def _by_keys(keys: Sequence[Any], values: Any, name: str, samples: Samples) -> Iterator[GivenValues]:
    for part in _parts(values):
        texts = [os.fspath(key) if isinstance(key, os.PathLike) else str(key) for key in keys[part]]
        numbers, places = samples.found(texts, name, loosely=True)
        yield GivenValues(numbers, _taken(_cells(values, part), places))


def _in_order(values: Any, name: str, samples: Samples) -> Iterator[GivenValues]:
    if len(samples.views) > 1:
        cause = f"it has the splits {', '.join(samples.views)}, so values without keys have no order to follow"
        raise ImgpackError(f"{samples.path}: {cause}. Edit each split's folder.")
    if len(values) != samples.starts[-1]:
        cause = f"it has {samples.starts[-1]:,} samples, but {name!r} has {len(values):,} values"
        raise ImgpackError(f"{samples.path}: {cause}. Give one for each, or give their keys too.")
    for part in _parts(values):
        yield GivenValues(np.arange(part.start, part.stop), _cells(values, part))
        _release_pages(values)


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2


def _is_batch(item: Any) -> bool:
    """Whether the item is a pair of keys and values. A pair of texts is taken as one sample's captions instead."""
    if not _is_pair(item) or isinstance(item[1], str):
        return False
    keys, values = item
    if isinstance(keys, str):  # of one sample
        return True
    are_lists = isinstance(keys, Sized) and isinstance(values, Sized)
    return are_lists and (isinstance(item, tuple) or all(isinstance(key, str) for key in keys))


def _of_batches(batches: Iterable[Any], name: str, samples: Samples) -> Iterator[GivenValues]:
    for number, batch in enumerate(batches):
        if _is_pair(batch) and isinstance(batch[0], str):
            batch = [batch[0]], [batch[1]]  # one sample
        if not _is_batch(batch) or not all(isinstance(key, str) for key in batch[0]):
            raise OptionError(f"Batch {number} of {name!r} is no pair of keys and values. Give (batch.keys, values).")
        keys, values = batch
        if len(keys) != len(values):
            raise OptionError(f"Batch {number} of {name!r} has {len(keys)} keys, but {len(values)} values.")
        numbers, places = samples.found(list(keys), name)
        yield GivenValues(numbers, _taken(_cells(values, slice(None)), places))


def _parts(values: Any) -> Iterator[slice]:
    size = getattr(values, "nbytes", 0) // max(len(values), 1)
    step = min(max(_PIECE_BYTES // max(size, 1), 1), _PIECE_ROWS)
    return itertools.starmap(slice, itertools.pairwise([*range(0, len(values), step), len(values)]))


def _cells(values: Any, part: slice) -> Any:
    """Indexed by place, whatever index pandas gave them."""
    if hasattr(values, "iloc"):
        return values.iloc[part].tolist() if values.ndim == 1 else values.iloc[part].to_numpy()
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        return values[part]
    column = values[part].combine_chunks() if isinstance(values, pa.ChunkedArray) else values[part]
    return list(arrays_in(column)) if holds_arrays(column.type) else column.to_pylist()


def _taken(values: Any, places: np.ndarray) -> Any:
    if np.array_equal(places, np.arange(len(values))):
        return values
    return values[places] if is_array(values) else [values[place] for place in places.tolist()]


def _release_pages(values: Any) -> None:
    """Frees a memory map's pages, which count as this process's. A private map is left, or it would lose changes."""
    if isinstance(values, np.memmap) and values.mode != "c":
        while isinstance(values, np.ndarray):
            values = values.base
        with contextlib.suppress(AttributeError, OSError):
            values.madvise(mmap.MADV_DONTNEED)
