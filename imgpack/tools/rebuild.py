"""Rebuilds a pack's index, seek index and manifest from its data files. It refuses if those are damaged."""

import contextlib
import csv
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from imgpack.dataset import RangeSource, View
from imgpack.dataset.index import (
    NUMBER_COLUMNS,
    VALUE,
    concatenated,
    field_column,
    field_columns,
    labels_in,
    make_index,
    original_size_columns,
    parse_index,
    write_index,
)
from imgpack.dataset.manifest import (
    DROPPED_FILE,
    INDEX_NAME,
    MANIFEST,
    PACK_PART,
    REJECTED,
    SEEK_NAME,
    Manifest,
    shard_number,
)
from imgpack.errors import DamagedError, ImgpackError, listed, warn
from imgpack.fields import Field, Pair, blob_fields, numbered_classes, parse_fields
from imgpack.images.rasters import Bands
from imgpack.options import ANY_SIZE, FORMATS, OpenOptions, PackOptions
from imgpack.packers.added.files import Written, described_by_table
from imgpack.packers.compare import checksums
from imgpack.packers.dropped import Dropped
from imgpack.packers.formats import packer
from imgpack.packers.job import POSITIONS_PER_SHARD
from imgpack.packers.proof import rows_by_shard, structure_fault
from imgpack.packers.run import Run
from imgpack.packers.shard import file_entry
from imgpack.progress import progress_bar
from imgpack.readers.added import damaged_addition
from imgpack.readers.formats.datafile import DataFile, Spool
from imgpack.readers.formats.records import Record
from imgpack.readers.formats.scan import Scanned, records, scan
from imgpack.readers.labels.classes import read_classes
from imgpack.readers.pack import read_manifest, unfinished
from imgpack.storage import STAGING, Files, LocalPlace, sync
from imgpack.tools.field_damage import changed_fields, undecodable_fields
from imgpack.tools.survey import Survey, survey

_STAGE = "index-"
_SALVAGE = "Restore it; or, to keep what is left, give the sound data files to `imgpack pack` by name or pattern."


class Rebuilt(NamedTuple):
    path: str
    count: int  # type: ignore[assignment]
    written: list[str]  # none if all was sound


def _data_files(folder: Path, old: Manifest | None = None) -> tuple[str, list[str]]:
    """The format and the data files' names, from the manifest if there is one, or else from the files in the folder."""
    if old:
        return old.format, old.data_files
    names = [path.relative_to(folder).as_posix() for path in (*folder.glob("*"), *folder.glob("part-*/*"))]
    for format in FORMATS:
        if found := [name for name in names if name == packer(format).shard_name(shard_number(name))]:
            return format, sorted(found, key=shard_number)
    return "", []


def is_pack(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    if any(name == MANIFEST or PACK_PART.fullmatch(name) for name in os.listdir(folder)):
        return True
    format, names = _data_files(folder)
    with contextlib.suppress(ImgpackError):
        found = records(DataFile.local(str(folder / names[0])), format, OpenOptions()) if names else ()
        return next((record.meta is not None for record in found if isinstance(record, Record)), False)
    return False


def rebuild(folder: Path, options: OpenOptions, progress: bool | None) -> Rebuilt:
    if any(not path.name.startswith(("locks", _STAGE)) for path in (folder / STAGING).glob("*")):
        raise unfinished(folder)
    seen = _entry(folder / MANIFEST)
    old = None
    with contextlib.suppress(DamagedError):
        old = read_manifest(LocalPlace(str(folder)))
    _, names = _data_files(folder, old)
    if not names:
        raise DamagedError(f"{folder}: the pack's data files are all missing. Restore them, or pack again.")
    if old:
        for name in names:
            if _entry(folder / name) != old.files[name]:
                raise DamagedError(f"{folder / name}: this data file is missing or damaged. {_SALVAGE}")
        for added in old.added:
            if damaged := [name for name in added.files if _entry(folder / name) != old.files[name]]:
                raise damaged_addition(LocalPlace(str(folder)), added, damaged[0])
        if all(_entry(folder / name) == old.files[name] for name in (*old.indexes, *old.seek_files)):
            return Rebuilt(str(folder), old.count, [])
    lock = Run(LocalPlace(str(folder)), PackOptions())
    with lock, tempfile.TemporaryDirectory(prefix=_STAGE, dir=folder / STAGING) as stage:
        if _entry(folder / MANIFEST) != seen:  # before the run took the writers' lock
            raise ImgpackError(f"{folder}: the pack changed while it was checked. Run the command again.")
        manifest = _build(folder, Path(stage), old, options, progress)
        (Path(stage) / MANIFEST).write_bytes(manifest.to_bytes())
        built = sorted(os.listdir(stage), key=lambda name: (name == MANIFEST, name))  # the manifest goes last
        written = [name for name in built if _entry(Path(stage, name)) != _entry(folder / name)]
        for name in written:
            sync(Path(stage, name))
            os.replace(Path(stage, name), folder / name)
    return Rebuilt(str(folder), manifest.count, written)


def _entry(path: Path) -> dict[str, int] | None:
    return file_entry(path) if path.is_file() else None


def _build(folder: Path, stage: Path, old: Manifest | None, options: OpenOptions, progress: bool | None) -> Manifest:
    format, names = _data_files(folder, old)
    paths = [str(folder / name) for name in names]
    spool = Spool()
    found = scan([DataFile.local(path) for path in paths], format, OpenOptions(), spool)
    if not found.is_own or spool.size:
        raise DamagedError(f"{folder}: not all of its data files are as imgpack wrote them. {_SALVAGE}")
    source = RangeSource(str(folder), format, found.index, [], Files(paths))
    source.fields = old.fields if old else parse_fields(list(found.fields))
    source.bands = old.bands if old else Bands.from_notes(found.bands or {})
    view = View(source, max_pixels=ANY_SIZE if old else options.max_pixels)
    shards = []
    surveys = []
    ends = np.searchsorted(found.index["shard"].to_numpy(), np.arange(len(names) + 1))
    with progress_bar("Indexing", len(found.index), progress) as advance:
        for name, start, end in zip(names, ends, ends[1:], strict=False):
            seek = stage / SEEK_NAME.format(shard_number(name))
            wanted = not old or old.options.get("seek_index", True)
            surveys.append(_survey_shard(view, np.arange(start, end), seek if wanted else None, advance))
            if bad := surveys[-1].undecodable:
                raise DamagedError(f"{folder / name}: sample {bad[0].key!r} is damaged: {bad[0].cause}. {_SALVAGE}")
            shards.append({"data": name, "seek": seek.name if seek.exists() else None, "count": int(end - start)})
    surveyed = {name: np.concatenate([each.columns[name] for each in surveys]) for name in surveys[0].columns}
    index = _index(found, surveyed, source.fields)
    pack = LocalPlace(str(folder))
    for name, rows in rows_by_shard(index, names).items():  # the scanners read only as much as an index needs
        # A manifest keeps its checksum of a damaged .idx file, so that `verify` names it.
        if fault := structure_fault(pack, name, format, index.take(rows), source.fields, with_dali_index=not old):
            raise DamagedError(f"{folder / name}: it is not whole as {format}: {fault}. {_SALVAGE}")
    left = [path.name for path in folder.glob("*.arrow") if PACK_PART.fullmatch(path.name)]
    indexes = old.indexes if old else sorted({INDEX_NAME.format(0), *left})
    # Each append added an index file, which is named for its first shard.
    numbers = np.array([shard_number(name) for name in names])[index["shard"].to_numpy()]
    cuts = [0, *(int((numbers < shard_number(name)).sum()) for name in indexes[1:]), len(index)]
    for name, start, end in zip(indexes, cuts, cuts[1:], strict=False):
        write_index(index.take(np.arange(start, end)), stage / name)
    files = {name: entry for name in os.listdir(stage) if (entry := _entry(stage / name))}
    if old:
        lost = set(old.seek_files) - files.keys()
        files = {name: entry for name, entry in old.files.items() if name not in lost} | files
        return Manifest(format, old.classes, old.options, shards, indexes, files, old.counts, old.fields, old.added)
    dropped = Dropped.read(pack)
    if not _check_whole(folder, names, found, index, indexes, dropped):
        if keys := changed_fields(view, found.stored_crcs, surveyed["orientation"]):
            cause = f"the fields of {listed(map(repr, keys), 3)} are damaged, unless an option rewrote only those"
            raise DamagedError(f"{folder}: {cause}. {_SALVAGE}")
        warn(f"{folder}: its checksums were lost too. Prove that it is whole with `imgpack verify --source`.")
    beside = [*(str(Path(name).with_suffix(".idx")) for name in names), *packer(format).describe(shards, ""), REJECTED]
    files |= {name: entry for name in (*names, *beside, *dropped.files) if (entry := _entry(folder / name))}
    rewritten = int(np.count_nonzero(found.index["source_size"]))
    unusual = sum(each.unusual for each in surveys)
    counts = {"rejected": _rejected(folder), "skipped": 0, "rewritten": rewritten, "unusual": unusual}
    warn(f"{folder}: the options that it was packed with are lost, so --append will use the defaults.")
    classes = _classes(folder, found, options) or view.fields.classes
    recorded = PackOptions().recorded() | source.bands.noted() | dropped.options
    additions = _additions(pack, index)
    files |= {name: entry for written in additions for name, entry in written.entries.items()}
    added = [written.added for written in additions]
    return Manifest(format, classes, recorded, shards, indexes, files, counts, source.fields, added)


def _additions(pack: LocalPlace, index: pa.Table) -> list[Written]:
    """Recovers the fields that edits added. Each field's table describes it, and has its checksums."""
    by_name = {}  # an edit that was cut short may have left an older one
    for name in sorted(name for name in pack.entries("") if re.fullmatch(r"added-[0-9]{5,}\.feather", name)):
        written, table = described_by_table(pack, name) or (None, None)
        is_sound = written and all(_entry(Path(pack.path(file))) == entry for file, entry in written.entries.items())
        if not (written and table is not None and is_sound and table["key"].equals(index["key"][: len(table)])):
            cause = "this added field is damaged, or is another pack's"
            raise DamagedError(f"{pack.path(name)}: {cause}. Restore its files; or delete them, and add it again.")
        by_name[written.added.name] = written
    return list(by_name.values())


def _survey_shard(view: View, rows: np.ndarray, seek: Path | None, advance: Callable[[int], None]) -> Survey:
    """Surveys a shard's images, and then each field's blobs."""
    found = survey(view, rows, seek, advance)
    for field in blob_fields(view.fields.fields):
        blobs = View(view.fields.blobs[field.name].source, max_pixels=view.max_pixels, new_bands=view.bands)
        if isinstance(field, Pair):
            columns, undecodable, *_ = survey(blobs, rows, seek, lambda count: None)
            found.undecodable.extend(undecodable)
        else:
            columns = {"crc": checksums(blobs, rows)}
        found.columns.update({field_column(field.name, name): values for name, values in columns.items()})
    if not found.undecodable:
        found.undecodable.extend(undecodable_fields(view, rows))
    return found


def _index(found: Scanned, surveyed: dict[str, np.ndarray], fields: Sequence[Field]) -> pa.Table:
    numbers = {name: found.index[name].to_numpy() for name in NUMBER_COLUMNS if name not in surveyed} | surveyed
    kept = numbers["source_size"] == 0
    for name in ("size", "crc"):
        numbers[f"source_{name}"] = np.where(kept, numbers[name], numbers[f"source_{name}"])
    order = np.argsort(found.index["position"].to_numpy(), kind="stable")
    rows = found.index.take(order)
    names = (*NUMBER_COLUMNS, *field_columns(fields), *original_size_columns(rows))
    numbers = {name: numbers[name][order] if name in numbers else rows[name] for name in names}
    return make_index(rows["key"], labels_in(rows["label"], []), rows["extras"], **numbers)


def _rejected(folder: Path) -> int:
    with contextlib.suppress(OSError, csv.Error), (folder / REJECTED).open(newline="", errors="replace") as file:
        return max(sum(1 for _ in csv.reader(file)) - 1, 0)
    return 0


def _check_whole(
    folder: Path, names: list[str], found: Scanned, index: pa.Table, indexes: list[str], dropped: Dropped
) -> bool:
    """With no manifest, whatever else is left must show that no sample is missing or changed.

    Returns whether an index was left, whose checksums prove the samples' bytes.
    """
    numbers = set(map(shard_number, names))
    for name in sorted(os.listdir(folder)):
        if re.fullmatch(r"shard-[0-9]{5,}\.(seek|idx)", name) and shard_number(name) not in numbers:
            raise DamagedError(f"{folder / name}: the data file that this belongs to is missing. {_SALVAGE}")
    positions = found.index["position"].to_numpy()
    if len(np.unique(positions)) < len(positions):
        raise DamagedError(f"{folder}: its data files are of several packs, or one is a copy. Move the strays away.")
    of_fields = [name for name in index.column_names if name.endswith((":crc", f":{VALUE}"))]
    try:
        earlier = concatenated(parse_index(str(folder / name)) for name in indexes)
        earlier.validate(full=True)
        earlier = earlier.select(compared := ["key", "extras", "size", "crc", *of_fields])
    except (OSError, KeyError, ValueError, pa.ArrowException):
        runs, numbered = np.divmod(positions, POSITIONS_PER_SHARD)  # each append numbers its samples afresh
        gaps = [int(numbered[runs == run].max() + 1 - (runs == run).sum()) for run in np.unique(runs)]
        if (missing := max(*gaps, max(numbers) + 1 - len(numbers)) - _rejected(folder) - dropped.gaps) > 0:
            cause = f"{missing} or more samples are missing, so a data file is lost or cut"
            if not dropped.keys:
                cause += f"; or `imgpack edit` dropped them, and there is no {DROPPED_FILE} to say so"
            raise DamagedError(f"{folder}: {cause}. {_SALVAGE}") from None
        return False
    if not earlier.equals(index.select(compared)):
        cause = f"its index ({len(earlier)} samples) does not agree with its data files ({len(index)})"
        remedy = f"Restore it; or, to trust the data files, delete {', '.join(indexes)}."
        raise DamagedError(f"{folder}: {cause}, so one of them is damaged or lost. {remedy}")
    return True


def _classes(folder: Path, found: Scanned, options: OpenOptions) -> list[str]:
    """Recovers the class list. Tar, TFRecord and LMDB files name only the classes that have samples."""
    labels = labels_in(found.index["label"], [])
    names = found.classes
    if not labels.has_classes:
        return []
    used = set(labels.used_classes())
    if options.classes is not None:
        named = [name for name in names if not name.isdigit()]
        given = read_classes(options.classes, options.encoding).fitting(named).names
        wrong = [number for number in sorted(used) if given[number : number + 1] != names[number : number + 1]]
        if names and wrong:
            raise ImgpackError(f"{folder}: its class {wrong[0]} is {names[wrong[0]]!r}. Give --classes in its order.")
        if max(used, default=-1) >= len(given) or labels.width not in (0, len(given)):
            raise ImgpackError(f"{folder}: its labels do not fit the {len(given)} names of --classes. Give them all.")
        return given
    names = names or numbered_classes(labels.width - 1)
    numbered = [number for number, name in enumerate(names) if name == str(number)]
    if lost := [number for number in numbered if labels.width or number not in used]:
        cause = f"{len(lost)} classes get numbers for names"
        warn(f"{folder}: {cause}. To name them, delete {MANIFEST} and give --classes.")
    return names
