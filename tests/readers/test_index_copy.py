"""A large index is mapped from one copy for each machine. Here every index counts as large."""

import errno
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.compute as pc
import pytest

import imgpack
from imgpack.dataset import spill, view_of
from imgpack.readers import index_copy
from imgpack.readers.pack import read_index
from imgpack.storage import scratch
from tests.support import contents, encoded, files_of, picture, write_files
from tests.support.foreign import write_tar
from tests.support.servers import served

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")
IMAGES = [encoded(picture(seed, 24, 16)) for seed in range(40)]


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr(index_copy, "COPIED_FROM", 0)
    monkeypatch.setattr(scratch, "MOST_HELD", 64)
    monkeypatch.setattr(spill, "PIECE_ROWS", 11)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/imgpack/imgpack-cache"


def note(word, number):
    return f"{word} {number} " * 300


def write_source(path, word, numbers):
    members = {}
    for n in numbers:
        members |= {f"{word}{n:02d}.jpg": IMAGES[n], f"{word}{n:02d}.txt": f"{word} {n}".encode() * 100}
        members |= {f"{word}{n:02d}.cls": b"%d" % (n % 3)}
        if n % 7:
            members[f"{word}{n:02d}.json"] = b'{"n": %d, "note": "%s"}' % (n, note(word, n).encode())
    write_tar(path, members.items())
    return path


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """`a` has two index files, from an append. `b` has other samples, and `c` an index of the same size as `b`."""
    root = tmp_path_factory.mktemp("large")
    imgpack.pack(write_source(root / "a.tar", "a", range(25)), root / "a", captions="txt")
    imgpack.pack(write_source(root / "a.tar", "a", range(40)), root / "a", captions="txt", append=True)
    for word in "bc":
        imgpack.pack(write_source(root / f"{word}.tar", word, range(12)), root / word, captions="txt")
    return root


def whole(dataset):
    return contents(dataset), [sample.fields["caption"] for sample in dataset]


def copies(cache):
    return list(cache.glob("index-*/table.arrow"))


def assert_is_as_if_read(pack):
    view = view_of(imgpack.open(pack))
    index = read_index(view.source.place, view.source.manifest)
    assert {*view.source.index.column_names, "extras"} == set(index.column_names)
    for name in index.column_names:
        assert view.column(name).to_pylist() == index[name].to_pylist(), name
    assert {column.num_chunks for column in view.source.index.columns} == {1}


def test_the_copy_has_what_several_index_files_have_but_their_extras(made, cache):
    assert len(list((made / "a").glob("index-*"))) == 2
    assert_is_as_if_read(made / "a")
    (copy,) = copies(cache)
    assert b"a 39a 39" in copy.read_bytes() and note("a", 39).encode() not in copy.read_bytes()
    numbers = [39, 0, 24, 25, 24, 7, 1]
    assert [x.extras.get("n") for x in imgpack.open(made / "a").read(numbers)] == [39, None, 24, 25, 24, None, 1]


def test_the_copy_takes_objects_masks_multi_label_rows_and_shrunk_samples(shaped, tmp_path):
    imgpack.pack(shaped, tmp_path / "shapes")
    assert_is_as_if_read(tmp_path / "shapes")
    rows = [f"{n:02d}.jpg,{n % 2},{n % 3 // 2},1" for n in range(14)]
    source = write_files(tmp_path / "source", {f"{n:02d}.jpg": IMAGES[n] for n in range(13)})
    (table := tmp_path / "labels.csv").write_text("\n".join(["file,x,y,z", *rows[:13]]))
    options = {"labels": table, "label_column": ["x", "y", "z"]}
    imgpack.pack(source, tmp_path / "flags", max_side=30, **options)
    write_files(source, {"13.jpg": encoded(picture(0, 60, 40))})
    table.write_text("\n".join(["file,x,y,z", *rows]))
    imgpack.pack(source, tmp_path / "flags", append=True, **options)
    assert_is_as_if_read(tmp_path / "flags")


def test_ranks_and_copies_of_the_pack_share_one_copy_that_is_made_once(made, cache, tmp_path, monkeypatch):
    made_for, make = [], index_copy._make_copy
    monkeypatch.setattr(index_copy, "_make_copy", lambda *given: made_for.append(given) or make(*given))
    shutil.copytree(made / "a", tmp_path / "a")
    with ThreadPoolExecutor(4) as ranks:
        datasets = list(ranks.map(imgpack.open, [made / "a", tmp_path / "a"] * 2))
    assert len(made_for) == len(copies(cache)) == 1
    assert whole(datasets[0]) == whole(datasets[1])


@pytest.mark.parametrize("names", ["a", "ab"])
def test_a_loader_and_its_pickle_hold_no_captions(made, names, tmp_path):
    packs = [made / name for name in names]
    dataset = imgpack.open(packs, cache_dir=tmp_path / "own") if len(packs) == 1 else imgpack.open(packs)
    pickled = pickle.dumps(imgpack.Loader(dataset, 64, shuffle=True, output="numpy"))
    assert b"a 39a 39" not in pickled
    (batch,) = pickle.loads(pickled)
    assert sorted(batch.indices) == list(range(len(dataset)))
    for key, caption, text in zip(batch.keys, batch.fields["caption"], batch.extras["note"], strict=True):
        word, number = key[0], int(key[1:3])
        assert (caption, text) == (f"{word} {number}" * 100, note(word, number) if number % 7 else None)


def test_a_copy_over_an_open_pack_gives_no_other_extras(made, tmp_path):
    pack = shutil.copytree(made / "b", tmp_path / "pack")
    dataset = imgpack.open(pack)
    for change in ("copied over", "truncated"):
        if change == "copied over":
            shutil.copytree(made / "c", pack, dirs_exist_ok=True)
            assert imgpack.open(pack)[1].extras["note"] == note("c", 1)
        else:
            os.truncate(pack / "index-00000.arrow", 10)
        assert len(dataset.filter(where=pc.starts_with(pc.field("caption"), "b 1"))) == 3
        for each in (dataset, pickle.loads(pickle.dumps(dataset))):
            with pytest.raises(imgpack.DamagedError, match=r"index-00000\.arrow"):
                each.filter(where=pc.field("n") > 1)


def test_a_damaged_index_is_not_copied(made, cache, tmp_path):
    pack = shutil.copytree(made / "a", tmp_path / "pack")
    last = sorted(pack.glob("index-*"))[-1]
    last.write_bytes(last.read_bytes().replace(b"a 39 a", b"a 93 a", 1))
    with pytest.raises(imgpack.DamagedError, match=f"{last.name}: the index is missing, damaged"):
        imgpack.open(pack)
    assert copies(cache) == []


@pytest.mark.parametrize("harm", ["changed", "unstamped", "removed"])
def test_a_copy_that_was_harmed_is_made_again_beside_its_readers(made, cache, harm):
    before = imgpack.open(made / "b")
    expected = whole(before)
    (copy,) = copies(cache)
    if harm == "changed":
        changed = copy.read_bytes().replace(b"b 1b 1", b"x 1x 1")
        copy.unlink()
        copy.write_bytes(changed)
    elif harm == "unstamped":
        copy.with_name("stamp").unlink()
    else:
        shutil.rmtree(cache)
    assert whole(imgpack.open(made / "b")) == whole(before) == expected


def test_the_cache_bounds_the_copies_and_keeps_those_in_use(made, cache):
    first = imgpack.open(made / "b")
    assert first.fields == ["caption"]
    (copy,) = copies(cache)
    room_for_one = copy.stat().st_size + 12_000
    with pytest.warns(imgpack.ImgpackWarning, match="its index cannot be kept.*Raise cache_size"):
        assert imgpack.open(made / "c", cache_size=room_for_one)[1].extras["note"] == note("c", 1)
    assert copies(cache) == [copy]
    del first
    imgpack.open(made / "c", cache_size=room_for_one)
    assert len(copies(cache)) == 1 and not copy.exists()


def test_with_no_cache_and_a_full_disk_the_index_is_held_in_memory(made, tmp_path, monkeypatch):
    expected, write = whole(imgpack.open(made / "a")), os.write

    def write_to_a_small_disk(descriptor, data):
        if os.fstat(descriptor).st_size > 200:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data[:50])

    (tmp_path / "file").touch()
    with monkeypatch.context() as patch, pytest.warns(imgpack.ImgpackWarning) as warned:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
        patch.setattr(os, "write", write_to_a_small_disk)
        dataset = imgpack.open(made / "a")
    assert any("stays in memory" in str(each.message) for each in warned)
    assert whole(dataset) == expected


def test_a_remote_index_is_fetched_once_with_its_extras(made):
    expected = whole(imgpack.open(made / "a"))
    with served(made) as proxy:
        dataset = imgpack.open(proxy.at(made / "a"))
        proxy.requests.clear()
        assert whole(pickle.loads(pickle.dumps(dataset))) == expected
        assert proxy.requests and not any("index-" in request.path for request in proxy.requests)


def test_packs_have_the_same_bytes_when_their_metadata_is_spilled(made, tmp_path):
    imgpack.pack(made / "b.tar", tmp_path / "spilled", captions="txt")
    assert files_of(tmp_path / "spilled") == files_of(made / "b")
    imgpack.pack(imgpack.open(made / "a").subset(np.arange(39, -1, -1)), tmp_path / "again")
    assert contents(imgpack.open(tmp_path / "again")) == contents(imgpack.open(made / "a"))[::-1]
