"""`imgpack index`: saved indexes for data that is no pack, and a pack's own, rebuilt."""

import json
import os
import pickle
import shutil
import warnings

import numpy as np
import pytest

import imgpack
from imgpack import DamagedError, ImgpackWarning
from imgpack.dataset import view_of
from imgpack.dataset.manifest import MANIFEST
from tests.packers.test_convert import labelled
from tests.support import cli, contents, encoded, files_of, picture, write_files, write_photos
from tests.support.foreign import LABELS, PIXELS, check, examples, raw_datum, write_examples, write_lmdb, write_tar


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def quietly_open(path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", ImgpackWarning)
        return imgpack.open(path, **options)


def seek_records(dataset):
    return [bytes(record) for record in view_of(dataset).source.seek_records(np.arange(len(dataset)))]


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 4
    path.write_bytes(data)


@pytest.fixture(params=["folder", "zip", "gztar", "shard", "compressed shard"])
def loose(request, photos, tmp_path):
    """`photos`, but not as a pack."""
    if request.param == "folder":
        return shutil.copytree(photos, tmp_path / "data/photos")
    if "shard" not in request.param:
        return tmp_path / shutil.make_archive(tmp_path / "data/photos", request.param, photos)
    samples = enumerate(imgpack.open(photos))
    members = [member for n, s in samples for member in ((f"{n}.jpg", s.data), (f"{n}.cls", b"%d" % s.label))]
    return write_tar(tmp_path / "data/a.tar", members, "w" if request.param == "shard" else "w:gz")


@pytest.mark.slow
def test_a_saved_index_gives_what_a_pack_has(loose, packs, tmp_path):
    before, untouched = contents(imgpack.open(loose)), files_of(tmp_path / "data")
    assert not any(seek_records(imgpack.open(loose)))
    assert "Indexed 26 images" in cli("index", loose)
    indexed, pack = pickle.loads(pickle.dumps(quietly_open(loose))), imgpack.open(packs["webdataset"])
    assert contents(indexed) == before and files_of(tmp_path / "data") == untouched
    assert all(seek_records(indexed)) and seek_records(indexed) == seek_records(pack)
    recipe = imgpack.augment.training(32, dtype="uint8")
    ours, theirs = (next(iter(imgpack.Loader(ds, batch_size=26, recipe=recipe))) for ds in (indexed, pack))
    assert ours.images.equal(theirs.images) and ours.labels.equal(theirs.labels)


@pytest.mark.slow
def test_an_indexed_file_is_not_scanned_again_but_its_samples_are_checked(tmp_path):
    path = write_examples(tmp_path / "data/a.tfrecord", examples())
    cli("index", path.parent)
    status = path.stat()
    flip(path, -200)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    dataset = quietly_open(path)
    check(dataset.subset(range(11)), PIXELS[:11], LABELS[:11])
    with pytest.raises(DamagedError, match="fails its checksum"):
        dataset[11]


@pytest.mark.parametrize("change", ["edit", "add", "remove", "move"])
def test_a_change_to_a_folder_is_noticed(tmp_path, change):
    root = write_photos(tmp_path / "photos", {"a": 2, "b": 2})
    cli("index", root)
    file = root / "a/001.jpg"
    {
        "edit": lambda: (flip(file, -50), os.utime(file, (1, 1))),
        "add": lambda: shutil.copy(file, root / "a/new.jpg"),
        "remove": file.unlink,
        "move": lambda: file.rename(root / "b/moved.jpg"),
    }[change]()
    with pytest.warns(ImgpackWarning, match="older than a change"):
        assert {sample.key: sample.data for sample in imgpack.open(root)} == files_of(root)
    cli("index", root)
    assert {sample.key: sample.data for sample in quietly_open(root)} == files_of(root)


def test_a_large_indexed_folder_opens_without_being_listed(tmp_path, monkeypatch):
    monkeypatch.setattr("imgpack.readers.folders.saved_listing.LEAST_IMAGES", 3)
    root = write_photos(tmp_path / "photos", {"train/a": 2, "train/b/deep": 2, "val/b": 3})
    train, val = contents(imgpack.open(root / "train")), contents(imgpack.open(root / "val", classes=["b"]))
    cli("index", root)
    with monkeypatch.context() as patch:
        patch.delattr(os, "scandir")
        dataset = quietly_open(root / "train")
    assert (contents(dataset), dataset.classes, all(seek_records(dataset))) == (train, ["a", "b"], True)
    with pytest.warns(ImgpackWarning, match="classes differ"):
        assert contents(imgpack.open(root / "val")) == val
    flip(root / "train/a/001.jpg", -50)
    with pytest.raises(DamagedError, match="run `imgpack index`"):
        quietly_open(root / "train")[1]
    shutil.copy(root / "train/a/000.jpg", root / "train/b/deep/new.jpg")
    with pytest.warns(ImgpackWarning, match="older than a change"):
        assert len(contents(imgpack.open(root / "train"))) == 5


@pytest.mark.slow
def test_a_changed_file_or_a_spoilt_index_is_noticed(tmp_path, cache):
    path = write_examples(tmp_path / "a.tfrecord", examples())
    for cause, spoil in [
        ("is damaged", lambda: flip(next(cache.rglob("index.arrow")), 900)),
        ("is damaged", lambda: next(cache.rglob("saved.json")).write_text("[")),
        ("another version", lambda: next(cache.rglob("saved.json")).write_text('{"version": 99}')),
        ("older than", lambda: write_examples(path, examples(note=b"new"))),
    ]:
        cli("index", path)
        spoil()
        with pytest.warns(ImgpackWarning, match=cause):
            check(imgpack.open(path))


@pytest.mark.slow
def test_options_and_sidecars_still_apply_to_an_indexed_file(tmp_path, cache):
    path = write_examples(tmp_path / "data/a", examples([label + 1 for label in LABELS], other=0))
    cli("index", path, "--label-base", 1, "--index-dir", tmp_path / "here")
    (tmp_path / "data/labels.txt").write_text("a\nb\nc")
    dataset = check(quietly_open(path, index_dir=tmp_path / "here", label_base=1))
    assert (
        dataset.classes == ["a", "b", "c"]
        and "crc" in view_of(dataset).source.index.column_names
        and not cache.exists()
    )
    check(quietly_open(path, index_dir=tmp_path / "here", label_key="other"), labels=[0] * 12)
    assert "inside the data" in cli("index", path.parent, "--index-dir", path.parent / "x", status=1)


def test_raw_pixels_and_splits_are_indexed(tmp_path):
    path = write_lmdb(tmp_path / "db", {f"{i:02d}": raw_datum(PIXELS[i], LABELS[i]) for i in range(12)})
    cli("index", path)
    assert "crc" in view_of(check(quietly_open(path))).source.index.column_names
    root = write_photos(tmp_path / "photos", {"train/a": 2, "val/a": 1})
    cli("index", root)
    assert all(seek_records(quietly_open(root / "val")))


def test_an_image_that_does_not_decode_is_named_and_keeps_its_place(tmp_path):
    root = write_files(tmp_path / "photos", {"a/0.jpg": None, "a/1.jpg": b"<html>", "b/2.jpg": None})
    assert "a/1.jpg: it holds HTML" in cli("index", root)
    with pytest.raises(imgpack.ImgpackError, match=r"a/1\.jpg"):
        list(imgpack.Loader(imgpack.open(root), batch_size=3, recipe=imgpack.augment.training(16)))


@pytest.fixture
def pack(packs, format, tmp_path):
    return shutil.copytree(packs[format], tmp_path / "pack")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["index-00000.arrow", "shard-00000.seek"])
@pytest.mark.parametrize("spoil", [os.unlink, lambda path: flip(path, 700)], ids=["lost", "damaged"])
def test_a_packs_index_is_rebuilt_byte_for_byte(pack, name, spoil):
    whole = files_of(pack)
    spoil(pack / name)
    assert f"Rebuilt {name}:" in cli("index", pack)
    assert files_of(pack) == whole and "Nothing to rebuild" in cli("index", pack)


@pytest.mark.slow
@pytest.mark.parametrize("lost", [[MANIFEST], [MANIFEST, "*.arrow", "*.seek"]], ids=["manifest", "all"])
def test_a_pack_without_its_manifest_opens_only_once_rebuilt(pack, lost):
    whole = files_of(pack)
    for path in [path for pattern in lost for path in pack.glob(pattern)]:
        path.unlink()
    with pytest.raises(DamagedError, match=r"without its imgpack\.json"):
        imgpack.open(pack)
    assert "options that it was packed with are lost" in cli("index", pack)
    rebuilt = files_of(pack)
    before, after = (json.loads(files.pop(MANIFEST)) | {"options": 0, "crc32c": 0} for files in (whole, rebuilt))
    assert (rebuilt, after) == (whole, before)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["floats", "several"])
def test_a_rebuild_keeps_targets_extras_and_the_marks_of_rewriting(tmp_path, format, kind):
    source = labelled(tmp_path, kind)
    imgpack.pack(source, tmp_path / "pack", format, encode="pixels")
    before = view_of(imgpack.open(tmp_path / "pack")).source
    (tmp_path / "pack/index-00000.arrow").unlink()
    flip(tmp_path / "pack" / MANIFEST, 60)
    cli("index", tmp_path / "pack", *(["--classes", "a,b,c"] if kind == "several" else []))
    after = view_of(imgpack.open(tmp_path / "pack")).source
    assert after.index.equals(before.index) and after.classes == source.classes


def test_rejected_files_are_not_taken_for_lost_samples(tmp_path):
    root = write_files(tmp_path / "photos", {"a/0.jpg": b"", "a/1.png": encoded(picture(0), "PNG"), "b/2.jpg": None})
    cli("pack", root, tmp_path / "pack")
    for name in (MANIFEST, "index-00000.arrow"):
        (tmp_path / "pack" / name).unlink()
    cli("index", tmp_path / "pack")
    assert [sample.key for sample in imgpack.open(tmp_path / "pack")] == ["a/1.png", "b/2.jpg"]


@pytest.mark.parametrize("lost", [MANIFEST, "index-00000.arrow"])
def test_a_rebuild_never_blesses_damaged_data(pack, lost):
    source = view_of(imgpack.open(pack)).source
    flip(pack / source.where(0), source.index["offset"][0].as_py() + 15)  # in the JFIF header: it still decodes
    (pack / lost).unlink()
    left = files_of(pack)
    cli("index", pack, status=1)
    assert files_of(pack) == left


@pytest.mark.parametrize("lost", [[], ["*.seek", "*.idx"], ["*.seek", "*.idx", "*.arrow"]])
def test_a_rebuild_notices_a_lost_shard(packs, tmp_path, lost):
    pack = shutil.copytree(packs["tfrecord"], tmp_path / "pack")
    for path in [max(pack.glob("*.tfrecord")), pack / MANIFEST, *(p for pattern in lost for p in pack.glob(pattern))]:
        path.unlink()
    cli("index", pack, status=1)
    assert not (pack / MANIFEST).exists()


@pytest.mark.slow
@pytest.mark.parametrize("lost", [["*.arrow"], [MANIFEST], [MANIFEST, "*.arrow"]])
def test_an_appended_pack_is_rebuilt_in_its_order(tmp_path, format, lost):
    root, pack = (
        write_files(tmp_path / "photos", {"m/0.jpg": None, "z/1.jpg": None, "z/2.jpg": None}),
        tmp_path / "pack",
    )
    imgpack.pack(root, pack, format)
    imgpack.pack(write_photos(root, {"a": 2}), pack, format, append=True)
    before = imgpack.open(pack)
    expected = contents(before), before.classes, [bool(record) for record in seek_records(before)]
    for path in [path for pattern in lost for path in pack.glob(pattern)]:
        path.unlink()
    cli("index", pack)
    cli("verify", pack, "--source", root)
    after = imgpack.open(pack)
    assert (contents(after), after.classes, [bool(record) for record in seek_records(after)]) == expected


def test_a_split_without_its_manifest_is_not_passed_over_silently(tmp_path):
    imgpack.pack(write_files(tmp_path / "photos", dict.fromkeys(["train/a/0.jpg", "val/a/1.jpg"])), tmp_path / "pack")
    (tmp_path / "pack/val" / MANIFEST).unlink()
    with pytest.raises(imgpack.DamagedError, match="val: this is a pack without"):
        imgpack.open(tmp_path / "pack")
    cli("index", tmp_path / "pack")
    assert quietly_open(tmp_path / "pack/val")[0].key == "a/1.jpg"
