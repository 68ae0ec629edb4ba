"""A chunk has the bytes and the errors that reading sample by sample gives, with no Python for each sample."""

import gc
import os
import pickle
import shutil
import sys
import zipfile

import numpy as np
import pytest

import imgpack
from imgpack import DamagedError, ImgpackWarning
from imgpack.dataset import view_of
from imgpack.dataset.source import MemorySource
from imgpack.options import OpenOptions
from imgpack.tools.index import index
from tests.support import files_of, write_files
from tests.support.foreign import LABELS, PIXELS, PNGS, raw_datum, shard_members, write_h5, write_lmdb, write_tar
from tests.support.servers import served


def write_zip(path, folder, compression=lambda number: zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w") as archive:
        for number, (name, data) in enumerate(files_of(folder).items()):
            member = zipfile.ZipInfo(f"é/{name}")
            member.extra = b"\xfe\xca\2\0ab" * (number % 3)
            archive.writestr(member, data, compression(number))
    return path


def indexed(path):
    index(str(path), OpenOptions())
    return path


def copied(path, folder):
    return shutil.copytree(path, folder / "copy")


def grey(folder):
    write_h5(folder / "grey.h5", {"images": PIXELS[..., 0], "labels": np.array(LABELS)})
    return folder / "grey.h5"


def planar(folder):
    write_lmdb(folder / "caffe", {f"{row:02d}": raw_datum(PIXELS[row], LABELS[row]) for row in range(12)})
    return folder / "caffe"


def shards(folder):
    for number in range(12):
        write_tar(folder / f"shards/{number:02d}.tar", shard_members([number]))
    return folder / "shards"


# Each makes its own files, from the shared photos and packs, in a folder.
KINDS = {
    "pack": lambda photos, packs, folder: copied(packs["webdataset"], folder),
    "loose": lambda photos, packs, folder: copied(photos, folder),
    "indexed loose": lambda photos, packs, folder: indexed(copied(photos, folder)),
    "tar": lambda photos, packs, folder: shutil.make_archive(folder / "photos", "tar", photos),
    "compressed tar": lambda photos, packs, folder: shutil.make_archive(folder / "photos", "gztar", photos),
    "zip": lambda photos, packs, folder: write_zip(folder / "photos.zip", photos),
    "indexed zip": lambda photos, packs, folder: indexed(write_zip(folder / "photos.zip", photos)),
    "shards": lambda photos, packs, folder: shards(folder),
    "grey": lambda photos, packs, folder: grey(folder),
    "indexed planar": lambda photos, packs, folder: indexed(planar(folder)),
    "joined packs": lambda photos, packs, folder: [copied(packs["lmdb"], folder), packs["tfrecord"]],
    "joined unlike": lambda photos, packs, folder: [copied(packs["lmdb"], folder), photos],
}


@pytest.fixture(params=KINDS)
def path(request, photos, packs, tmp_path):
    (tmp_path / "data/shards").mkdir(parents=True)
    return KINDS[request.param](photos, packs, tmp_path / "data")


def source_of(path, **options):
    return view_of(imgpack.open(path, **options)).source


def strings(chunk):
    assert not chunk.data.flags.writeable  # or each kernel would be compiled again
    return [bytes(chunk.item(at)) for at in range(len(chunk.starts))]


def some_rows(source, count):
    return np.random.default_rng(0).integers(len(source.index), size=count)


def check_is_the_same(source, rows):
    source.read_ahead(rows), source.facts(rows)
    assert strings(source.read_chunk(rows)) == list(map(bytes, source.read(rows)))
    assert strings(source.read_chunk(rows, as_files=True)) == source.encoded(rows)
    assert strings(source.seek_chunk(rows)) == list(map(bytes, source.seek_records(rows)))


def python_calls(source, rows):
    """Those of our own code. How often `threading` is called depends on timing."""
    files = []
    gc.collect()  # or other tests' objects could be finalised meanwhile
    sys.setprofile(lambda frame, event, argument: files.append(frame.f_code.co_filename))
    try:
        source.read_ahead(rows), source.read_chunk(rows), source.seek_chunk(rows), source.facts(rows)
    finally:
        sys.setprofile(None)
    return sum(file.startswith(imgpack.__path__[0]) for file in files)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::imgpack.ImgpackWarning")
@pytest.mark.parametrize("setting", ["plain", "unverified", "cached"])
def test_a_chunk_has_the_same_bytes_and_more_rows_take_no_more_python(path, setting, tmp_path):
    options = {"plain": {}, "unverified": {"verify": False}, "cached": {"cache_dir": tmp_path / "cache"}}[setting]
    source = source_of(path, **options)
    few, many = some_rows(source, 40), some_rows(source, 1000)
    for rows in (few[:0], few[:5].astype(np.int32), few[::-2], np.arange(len(source.index))):
        check_is_the_same(source, rows)
    if not (setting == "cached" and str(path).endswith(".h5")):  # whose entries are larger than the index says
        assert python_calls(source, many) < python_calls(source, few) + 900  # 960 more rows
    check_is_the_same(pickle.loads(pickle.dumps(source)), few)


def outcome(read):
    try:
        return read()
    except DamagedError as error:
        return type(error), str(error)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::imgpack.ImgpackWarning")
@pytest.mark.parametrize("verify", [True, False])
def test_each_flaw_gives_what_it_gives_sample_by_sample(path, verify, tmp_path):
    source = source_of(path, verify=verify)
    rows = np.arange(len(source.index))
    source.read_chunk(rows)
    files = [each for each in (tmp_path / "data").rglob("*") if each.is_file() and "index" not in str(each.name)]
    victim = max((each for each in files if ".imgpack" not in str(each)), key=lambda each: each.stat().st_size)
    whole, status = victim.read_bytes(), victim.stat()
    flipped = bytes(byte ^ (at % 500 == 499) for at, byte in enumerate(whole))
    outcomes = []
    for content in (flipped, whole + b"more", whole[: len(whole) // 20], None):
        for keeps_its_time in (True, False):
            victim.unlink(missing_ok=True) if content is None else victim.write_bytes(content)
            if content and keeps_its_time:
                os.utime(victim, ns=(status.st_atime_ns, status.st_mtime_ns))
            outcomes.append(outcome(lambda: strings(source.read_chunk(rows))))
            assert outcomes[-1] == outcome(lambda: list(map(bytes, source.read(rows))))
    assert victim.suffix == ".gz" or any(isinstance(each, tuple) for each in outcomes)


def test_a_zip_member_under_another_name_or_deflated_is_left_to_zipfile(photos, tmp_path):
    source = source_of(write_zip(tmp_path / "mixed.zip", photos, lambda number: zipfile.ZIP_DEFLATED * (number % 2)))
    for rows in (np.arange(26), *np.arange(26)[:, None]):
        check_is_the_same(source, rows)
    path = write_zip(tmp_path / "photos.zip", photos)
    source = source_of(path)
    path.write_bytes(path.read_bytes().replace(b"cat/003", b"cat/00x", 1))
    with pytest.raises(DamagedError, match=r"cat/003\.jpg cannot be read"):
        source.read_chunk(np.arange(26))


def test_names_need_not_be_utf_8(tmp_path):
    source = source_of(write_files(tmp_path / "é", {"a/caf\udce9.png": PNGS[0], "b/ü.png": PNGS[1]}))
    assert strings(source.reader().read(np.array([1, 0]))) == [PNGS[1], PNGS[0]]


def test_rows_out_of_range_are_refused(packs, photos):
    for path in (packs["lmdb"], photos):
        with pytest.raises(IndexError):
            source_of(path).read_chunk(np.array([0, 26]))


def test_a_damaged_seek_record_is_left_out_with_a_warning(packs, tmp_path):
    source, rows = source_of(copied(packs["lmdb"], tmp_path)), np.arange(26)
    sound = strings(source.seek_chunk(rows))
    (path,) = source.seek_files.paths
    with open(path, "r+b") as file:
        file.write(b"damage")
    with pytest.warns(ImgpackWarning, match="the seek index is damaged"):
        records = strings(source.seek_chunk(rows))
    assert [record for record, was in zip(records, sound, strict=True) if record != was] == [b""]


def test_raw_pixels_get_their_framing_in_a_join_with_loose_files(photos, tmp_path):
    source = source_of([grey(tmp_path), photos], no_labels=True)
    assert strings(source.read_chunk(np.array([30, 0])))[1].startswith(b"\x89PNG")
    check_is_the_same(source, some_rows(source, 20))


def test_blobs_in_memory(photos):
    blobs = [b"one", b"", b"three"]
    source = MemorySource("memory", source_of(photos).index["key"][:3], blobs)
    assert strings(source.read_chunk(np.array([2, 1, 0, 2]))) == [*blobs[::-1], b"three"]


def test_remote_neighbours_share_a_request_and_cached_ones_need_none(packs, tmp_path_factory, tmp_path):
    local, rows = source_of(packs["beton"]), np.random.default_rng(0).permutation(26)
    expected = strings(local.read_chunk(rows))
    with served(tmp_path_factory.getbasetemp()) as web:
        source = source_of(web.at(packs["beton"]), cache_dir=tmp_path)

        def requests_for(count):
            web.requests.clear()
            assert strings(source.read_chunk(rows[:count])) == expected[:count]
            return len(web.requests)

        assert [requests_for(1), requests_for(26), requests_for(26)] == [1, 1, 0]
        entry = next(path for path in (tmp_path / "imgpack-cache").iterdir() if len(path.name) == 32)
        entry.write_bytes(entry.read_bytes()[::-1])
        assert [requests_for(26), requests_for(26)] == [1, 0]
        check_is_the_same(source, rows)


def test_a_chunk_marks_its_cache_entries_as_used(packs, tmp_path):
    source_of(packs["lmdb"], cache_dir=tmp_path).read_chunk(np.arange(26))
    entries = list((tmp_path / "imgpack-cache").glob("[!.]*"))
    for entry in entries:
        os.utime(entry, (1e9, 1e9))
    source_of(packs["lmdb"], cache_dir=tmp_path).read_chunk(np.arange(10))
    assert sum(entry.stat().st_mtime > 1e9 for entry in entries) == 10
