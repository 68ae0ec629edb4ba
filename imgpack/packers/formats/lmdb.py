"""LMDB: encoded Caffe Datums under `%010d_key`, and no other entries."""

import errno
import os
import shutil
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import lmdb
import numpy as np

from imgpack.dataset.index import encode_key
from imgpack.errors import ImgpackError
from imgpack.fields import blob_fields
from imgpack.layouts import datum
from imgpack.layouts.lmdb import entries
from imgpack.packers.formats import Format, PackedSample, ShardInfo, StoredShard, expect

_TRANSACTION_BYTES = 16 << 20  # held in memory until they are committed
_KEY_BYTES = 200  # of a sample's key; LMDB's limit is 511


def _commit(env: lmdb.Environment, items: list[tuple[bytes, bytes]]) -> None:
    info = env.info()
    page = env.stat()["psize"]
    # The map follows the data by a rule that depends on nothing else, since its size is stored in the file.
    env.set_mapsize((info["last_pgno"] + 256 + sum(len(value) // page + 3 for _, value in items)) * page)
    with env.begin(write=True) as transaction:
        if transaction.cursor().putmulti(items, append=True)[1] != len(items):
            raise AssertionError("LMDB keys must rise")
    items.clear()


def write(path: Path, samples: Iterable[PackedSample], shard: ShardInfo) -> Sequence[int]:
    starts = array("q")  # within each value
    items = []
    pending = 0  # bytes in `items`
    try:
        with lmdb.open(str(path), subdir=False, lock=False, sync=False, mode=0o666, lib_version=0) as env:
            for number, sample in enumerate(samples, shard.first):
                meta = sample.meta
                if not -(2**31) <= (meta.class_number or 0) < 2**31:
                    raise ImgpackError(f"{meta.key}: label {meta.label} exceeds a Datum's int32. Use another format.")
                key = b"%010d_%s" % (number, encode_key(meta.key)[-_KEY_BYTES:])
                blobs = ((field, sample.blobs[field.name]) for field in blob_fields(shard.fields))
                files = {field.name: field.header(len(blob)) + blob for field, blob in blobs}
                value, ends = datum.encode(sample.data, meta.class_number, sample.meta_json, files)
                items.append((key, value))
                starts.extend(sample.offsets_from(ends))
                pending += len(value)
                if pending >= _TRANSACTION_BYTES:
                    _commit(env, items)
                    pending = 0
            _commit(env, items)
    except lmdb.Error as error:
        if shutil.disk_usage(path.parent).free == 0:  # LMDB takes a short write for an I/O error
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        raise OSError(f"LMDB could not write ({error})") from error
    with path.open("rb") as file:
        values = entries(lambda offset, size: os.pread(file.fileno(), size, offset), path.stat().st_size)
        offsets = np.fromiter((offset for _, offset, _ in values), np.int64)
    return (np.repeat(offsets, 1 + len(blob_fields(shard.fields))) + np.array(starts, np.int64)).tolist()


def read_back(shard: StoredShard) -> Iterator[bytes]:
    names = [field.name for field in blob_fields(shard.fields)]
    found = entries(shard.file.read, shard.file.size, checks_order=True)
    for sample, (key, offset, size) in zip(shard.samples, sorted(found, key=lambda entry: entry[1]), strict=True):
        number, _, name = key.partition(b"_")
        expect(number.isdigit() and name == encode_key(sample.key)[-_KEY_BYTES:], "key", sample.key)
        value = shard.file.read(offset, size)
        meta_json = value[datum.decode(value).get(datum.META, slice(0))]
        image, *blobs = (value[start - offset : start - offset + size] for start, size in sample.file_spans(shard))
        wanted, _ = datum.encode(image, sample.class_number, meta_json, dict(zip(names, blobs, strict=True)))
        expect(value == wanted, "Datum", sample.key)
        yield meta_json


FORMAT = Format(write, read_back, lambda number: f"part-{number:05d}/data.mdb" if number else "data.mdb", one_file=True)
