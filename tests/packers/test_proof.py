"""A shard that is not whole is never published, verified or indexed."""

import dataclasses
import importlib
import io
import os
import textwrap

import h5py
import numpy as np
import pytest

import imgpack
from imgpack import ImgpackError
from imgpack.dataset.manifest import Manifest
from imgpack.packers.shard import file_entry
from tests.packers.test_faults import SMALL, interrupt
from tests.support import cli, contents, encoded, files_of, python, shapes, write_files

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
KEYS = [f"{name}/{i}.jpg" for name in ("cat", "dog") for i in range(3)]


def zero(path, start, size):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(size))


def text(wanted, skip=0):
    """Zeroes the last place that has these bytes."""
    return lambda path: zero(path, path.read_bytes().rindex(wanted) + skip, len(wanted) - skip)


def dataset(name):
    def damage(path):
        with h5py.File(io.BytesIO(path.read_bytes())) as file:
            zero(path, file[name].id.get_offset(), file[name].id.get_storage_size())

    return damage


def free_space(path):
    """Zeroes the size of the rest of HDF5's heap of strings, which is the last thing in it. h5py hangs on that."""
    data = path.read_bytes()
    start = data.index(b"GCOL")
    zero(path, start + len(data[start : start + 4096].rstrip(b"\0")) - 2, 2)


def dali_index(path):
    zero(path.with_suffix(".idx"), 8, 8)


def tail(size):
    return lambda path: zero(path, path.stat().st_size - size, size - 8)


# The format, whether the pack has fields, and damage that spares every image and blob.
DAMAGE = [
    ("webdataset", False, text(b"000000002.cls")),
    ("webdataset", False, dali_index),
    ("webdataset", True, text("picture 1\ndéjà".encode())),
    ("tfrecord", False, text(b"image/class/text")),
    ("tfrecord", False, dali_index),
    ("lmdb", False, text(b"_dog/2.jpg")),
    ("lmdb", False, text(b"0000000004_")),  # in a branch of its tree
    ("lmdb", False, lambda path: zero(path, os.sysconf("SC_PAGE_SIZE"), 32)),
    ("lmdb", True, text(b'"boxes"')),
    *(("hdf5", False, dataset(name)) for name in ("classes", "offsets", "labels", "names", "imgpack")),
    ("hdf5", False, lambda path: zero(path, path.read_bytes().index(b"GCOL") + 16, 64)),
    ("hdf5", False, free_space),
    *(("hdf5", True, dataset(name)) for name in ("mask/offsets", "objects/boxes", "objects/offsets", "caption/text")),
    ("beton", False, text(b'"cat","dog"')),
    ("beton", False, tail(48)),
    ("beton", True, text(b'{"boxes":')),
    ("parquet", False, text(b'"ClassLabel"')),
    ("parquet", False, text(b'{"classes":')),
    ("parquet", True, text("picture 1\ndéjà".encode())),
]


@pytest.fixture
def source(tmp_path):
    return write_files(tmp_path / "source", dict.fromkeys(KEYS))


def lose_writes(monkeypatch, format, damage):
    module = importlib.import_module(f"imgpack.packers.formats.{format}")
    sound = module.FORMAT

    def write(path, samples, shard):
        offsets = sound.write(path, samples, shard)
        damage(path)
        return offsets

    monkeypatch.setattr(module, "FORMAT", dataclasses.replace(sound, write=write))


@pytest.mark.slow
@pytest.mark.parametrize(("format", "has_fields", "damage"), DAMAGE)
def test_zeroed_structure_is_caught_by_edit_verify_and_index(format, has_fields, damage, source, shaped, tmp_path):
    origin, pack = shaped.subset([0, 1, 2]) if has_fields else imgpack.open(source), tmp_path / "pack"
    imgpack.pack(origin, pack, format)
    before = files_of(pack)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ImgpackError, match="does not read back"):
        lose_writes(patch, format, damage)
        imgpack.edit(pack, drop=[origin[0].key])
    assert files_of(pack) == before

    manifest = Manifest.parse(before["imgpack.json"], "")
    damage(pack / manifest.data_files[0])
    manifest.files = {name: file_entry(pack / name) for name in manifest.files}  # as if it had been written so
    (pack / "imgpack.json").write_bytes(manifest.to_bytes())
    assert f"{manifest.data_files[0]} is not whole as {format}" in cli("verify", pack, status=1)
    (pack / "imgpack.json").unlink()
    cli("index", pack, status=1)


@pytest.mark.slow
@pytest.mark.parametrize("how", [{"append": True}, {"overwrite": True}])
def test_a_lost_write_of_a_mask_leaves_the_old_pack(format, how, tmp_path, monkeypatch):
    options, pack = shapes.write(tmp_path, 2), tmp_path / "pack"
    imgpack.pack(imgpack.open(tmp_path / "images", **options).subset([0]), pack, format)
    before = files_of(pack)
    lose_writes(monkeypatch, format, text((tmp_path / "masks/001.png").read_bytes(), skip=50))
    with pytest.raises(ImgpackError, match=r"'001.jpg' fails its checksum"):
        imgpack.pack(tmp_path / "images", pack, format, **options, **how)
    assert files_of(pack) == before


def test_a_staged_shard_that_was_damaged_between_runs_is_made_again(source, tmp_path):
    interrupt(source, tmp_path / "out", "1.done", **SMALL)
    zero(next((tmp_path / "out").rglob("shard-00000.tar")), 600, 100)
    assert imgpack.pack(source, tmp_path / "out", **SMALL).resumed == 0
    cli("verify", tmp_path / "out", "--source", source)


@pytest.mark.slow
def test_a_write_that_fails_anywhere_gives_an_error_and_no_crash(shaped, tmp_path):
    for format in imgpack.options.FORMATS:
        imgpack.pack(shaped.subset([0, 1, 2]), tmp_path / format, format)
    code = """
        import pathlib, resource, signal, sys, imgpack
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        sys.unraisablehook = lambda lost: sys.exit(f"an error was lost: {lost}")
        _, plenty = resource.getrlimit(resource.RLIMIT_FSIZE)
        for pack in pathlib.Path(sys.argv[1]).iterdir():
            size = max(path.stat().st_size for path in pack.iterdir() if path.suffix != ".arrow")
            for limit in range(1000, size // 2, size // 8):
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, plenty))
                try:
                    imgpack.edit(pack, drop=["000.jpg"])
                except imgpack.ImgpackError:
                    continue
                sys.exit(f"{pack} was written in {limit} bytes")
    """
    before = files_of(tmp_path)
    python(textwrap.dedent(code), tmp_path)
    assert files_of(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize("reach", [0, 300])
def test_a_damaged_sample_can_be_dropped_and_the_pack_rebuilt(format, reach, source, tmp_path):
    """With some reach, the damage takes in its framing and JSON too."""
    pack = tmp_path / "pack"
    imgpack.pack(source, pack, format, shard_size="8kB")
    image = (source / "cat/1.jpg").read_bytes()
    (shard,) = (path for path in pack.rglob("*") if path.is_file() and image in path.read_bytes())
    zero(shard, max(shard.read_bytes().index(image) + 20 - reach, 0), 40 + reach)
    damaged = [key for key in KEYS if f"{key} is damaged" in cli("verify", pack, status=1)]
    imgpack.edit(pack, drop=damaged)
    wanted = [sample for sample in contents(imgpack.open(source)) if sample[0] not in damaged]
    assert "are sound" in cli("verify", pack) and contents(imgpack.open(pack)) == wanted
    for name in ("imgpack.json", "index-00000.arrow"):
        (pack / name).unlink()
    cli("index", pack)
    assert contents(imgpack.open(pack)) == wanted


@pytest.mark.slow
@pytest.mark.parametrize("name", ["masks/001.png", "depths/001.png", "small/001.png", "outlines"])
def test_a_rebuild_refuses_a_damaged_blob(name, tmp_path):
    pack = tmp_path / "pack"
    imgpack.pack(tmp_path / "images", pack, **shapes.write(tmp_path, 3))
    data = bytearray((pack / "shard-00000.tar").read_bytes())
    if name == "outlines":  # still JSON, with another digit
        data[data.index(b"[[[") + 3] ^= 1
    else:
        blob = (tmp_path / name).read_bytes()
        data[data.index(blob) + len(blob) // 2] ^= 1
    (pack / "shard-00000.tar").write_bytes(data)
    for name in ("imgpack.json", "index-00000.arrow"):
        (pack / name).unlink()
    assert "damaged" in cli("index", pack, status=1)


def test_a_rebuild_tells_rewritten_fields_from_damaged_ones(tmp_path):
    options, pack = shapes.write(tmp_path, 3), tmp_path / "pack"
    height, width = imgpack.open(tmp_path / "images", **options)[1].fields["pair"].shape[:2]
    write_files(tmp_path, {"small/001.png": encoded(np.full((height, width, 4), 9, np.uint8), "PNG")})
    imgpack.pack(tmp_path / "images", pack, background="white", **options)
    imgpack.pack(pack, tmp_path / "shrunk", max_side=60)
    shard = tmp_path / "shrunk/shard-00000.tar"
    data = bytearray(shard.read_bytes())
    data[data.index(b"[[[") + 3] ^= 1  # another digit in an outline
    shard.write_bytes(data)
    for path in (*tmp_path.glob("*/imgpack.json"), *tmp_path.glob("*/*.arrow")):
        path.unlink()
    cli("index", pack)
    assert "are damaged" in cli("index", tmp_path / "shrunk", status=1)
