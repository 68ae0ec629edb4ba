"""Ways in which a sound pack or source could be lost, and in which a run could hang or end without a cause."""

import builtins
import csv
import errno
import os
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import imgpack
from imgpack import ImgpackError
from imgpack.packers import pictures
from tests.support import cli, contents, encoded, files_of, picture, python, write_files
from tests.support.foreign import PNGS, shard_members, write_tar


@pytest.mark.parametrize("number", [errno.ESTALE, errno.EIO, errno.EMFILE])
@pytest.mark.parametrize("kind", ["folder", "zip", "pack"])
def test_a_passing_error_rejects_no_sample(photos, packs, tmp_path, monkeypatch, kind, number):
    sources = {"folder": photos, "zip": shutil.make_archive(tmp_path / "a", "zip", photos), "pack": packs["lmdb"]}
    source, before = imgpack.open(sources[kind]), files_of(shutil.copytree(packs["hdf5"], tmp_path / "good"))
    owner, name = {"folder": (builtins, "open"), "zip": (zipfile.ZipExtFile, "read"), "pack": (os, "pread")}[kind]
    real, calls = getattr(owner, name), []

    def flaky(first, *rest, **named):
        if kind != "folder" or str(first).endswith(".jpg"):
            calls.append(first)
            if len(calls) > 9:
                raise OSError(number, os.strerror(number))
        return real(first, *rest, **named)

    with monkeypatch.context() as patch, pytest.raises(ImgpackError, match=os.strerror(number)):
        patch.setattr(owner, name, flaky)
        imgpack.pack(source, tmp_path / "good", overwrite=True, on_error="skip")
    assert files_of(tmp_path / "good") == before


@pytest.mark.filterwarnings("ignore::imgpack.ImgpackWarning")
def test_a_file_that_goes_is_rejected_but_a_folder_or_shard_that_goes_stops_the_run(photos, packs, tmp_path):
    folder, pack = shutil.copytree(photos, tmp_path / "src"), shutil.copytree(packs["webdataset"], tmp_path / "pack")
    loose, packed = imgpack.open(folder), imgpack.open(pack)
    (folder / "cat/000.jpg").unlink()
    assert imgpack.pack(loose, tmp_path / "one", on_error="skip").count == 25
    shutil.rmtree(folder / "dog")
    (pack / "shard-00001.tar").unlink()
    for source in (loose, packed):
        with pytest.raises(ImgpackError, match="No such file"):
            imgpack.pack(source, tmp_path / "one", on_error="skip", overwrite=True)
    assert len(imgpack.open(tmp_path / "one")) == 25


def test_no_file_that_was_opened_is_overwritten(packs, photos, tmp_path):
    pack = shutil.copytree(packs["webdataset"], tmp_path / "pack")
    (tmp_path / "link.tar").symlink_to(pack / "shard-00000.tar")
    for source in (pack / "shard-0000{0,1}.tar", pack / "*.tar", tmp_path / "link.tar", imgpack.open(pack / "*.tar")):
        with pytest.raises(ImgpackError, match="inside the source"):
            imgpack.pack(source, pack, overwrite=True)
    assert files_of(pack) == files_of(packs["webdataset"])
    (shutil.copytree(photos, tmp_path / "src") / "emu").symlink_to(write_files(tmp_path / "emus", {"1.jpg": None}))
    with pytest.raises(ImgpackError, match="inside the source"):
        imgpack.pack(tmp_path / "src", tmp_path / "emus/pack")
    assert os.listdir(tmp_path / "emus") == ["1.jpg"]


@pytest.mark.slow
@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("count", [12, 3])
def test_a_pack_that_is_copied_over_gives_no_other_sample(tmp_path, verify, count):
    for name, order in {"a": range(12), "b": range(count)[::-1]}.items():
        source = write_files(tmp_path / f"src-{name}", {f"{at:02d}.png": PNGS[n] for at, n in enumerate(order)})
        imgpack.pack(source, tmp_path / name, encode="pixels")
    code = """
import imgpack, shutil, sys
dataset = imgpack.open(sys.argv[1] + "/a", verify=sys.argv[2] == "True")
loader = imgpack.Loader(dataset, 4, output="numpy")
keys = [key for batch in loader for key in batch.keys]
shutil.copytree(sys.argv[1] + "/b", sys.argv[1] + "/a", dirs_exist_ok=True)
assert dataset.table["key"].to_pylist() == keys
try:
    list(loader)
except imgpack.DamagedError as error:
    print(error)
"""
    assert "a/shard-00000.tar" in python(code, tmp_path, verify)


@pytest.mark.parametrize("members", [shard_members(), [(f"{n % 2}/{n}.png", PNGS[n]) for n in range(12)]])
def test_a_file_without_checksums_that_is_copied_over_gives_no_other_sample(tmp_path, members):
    dataset = imgpack.open(write_tar(tmp_path / "a.tar", members))
    os.utime(write_tar(tmp_path / "a.tar", members[::-1]), ns=(1, 1))
    with pytest.raises(imgpack.DamagedError, match="changed since it was opened"):
        dataset[0]


def test_a_subset_leaves_its_parents_rejections_behind(photos, tmp_path):
    (tmp_path / "t.csv").write_text("file,label\n" + "".join(f"cat/00{n}.jpg,{'ab'[n % 2]}\n" for n in range(6)))
    with pytest.warns(imgpack.ImgpackWarning, match="20 left out"):
        dataset = imgpack.open(photos, labels=tmp_path / "t.csv")
    for name, part in {"subset": dataset.subset(range(3)), "filter": dataset.filter(classes=["a"])}.items():
        assert imgpack.pack(part, tmp_path / name, on_error="fail").count == 3


@pytest.mark.slow
def test_outsize_files_are_refused_by_name_under_a_memory_cap(tmp_path):
    source = write_files(tmp_path / "src", {"ok.jpg": None, "video.jpg": b"", "long.jpg": encoded(picture(0))})
    for name in ("video.jpg", "long.jpg"):
        os.truncate(source / name, 6 << 30)
    with zipfile.ZipFile(tmp_path / "z.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("ok.png", PNGS[0])
        archive.writestr("zeros.jpg", bytes(32 << 20))
    write_tar(tmp_path / "s.tar", [*shard_members(range(2)), ("9.jpg", bytes(32 << 20)), ("9.cls", b"0")])
    code = """
import imgpack, resource, sys, tracemalloc
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
imgpack.open(sys.argv[1])
for source in sys.argv[1:]:
    tracemalloc.start()
    imgpack.open(source)
    assert tracemalloc.get_traced_memory()[1] < 16 << 20
    tracemalloc.stop()
    print(imgpack.pack(source, "unused", dry_run=True).rejected)
"""
    output = python(code, source, tmp_path / "z.zip", tmp_path / "s.tar")
    assert "bytes exceed the limit of 1,073,741,824" in output and output.count("not a supported image format") == 3


def test_memory_that_runs_out_names_the_file(photos, tmp_path, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(pictures, "examine", exhausted)
    assert ".jpg: memory ran out" in cli("pack", photos, tmp_path / "pack", "--on-error", "skip", status=1)


@pytest.mark.slow
def test_a_full_disk_names_the_place_and_prints_no_traceback(photos, packs, tmp_path):
    code = """
import gc, resource, sys
from imgpack.cli import main
sys.stderr = sys.stdout
sys.dont_write_bytecode = True  # or the limit would leave cut .pyc files behind
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
try:
    main(sys.argv[1:])
except SystemExit:
    gc.collect()
"""
    for command in (("pack", photos), ("unpack", packs["lmdb"])):
        output = python(code, *command, tmp_path / command[0])
        assert f"{tmp_path / command[0]}: File too large" in output and "Traceback" not in output


def test_ctrl_c_as_a_shard_starts_leaves_no_thread_running(photos, tmp_path, monkeypatch):
    submit = ThreadPoolExecutor.submit

    def interrupted(pool, function, *arguments):
        future = submit(pool, function, *arguments)
        if function.__name__ == "flush":
            raise KeyboardInterrupt
        return future

    monkeypatch.setattr(ThreadPoolExecutor, "submit", interrupted)
    run = threading.Thread(target=cli, args=("pack", photos, tmp_path / "pack"), kwargs={"status": 1}, daemon=True)
    run.start()
    run.join(60)
    assert not run.is_alive() and not (tmp_path / "pack").exists()


def test_rejected_csv_has_a_row_for_each_file_whatever_its_name(tmp_path):
    cli("pack", write_files(tmp_path / "src", {"a.jpg": None, "cr\r=1+1.jpg": b"no"}), tmp_path / "pack")
    with (tmp_path / "pack/rejected.csv").open(newline="") as file:
        assert [key for key, _ in csv.reader(file)] == ["key", "cr\\r=1+1.jpg"]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["parquet", "hdf5", "beton"])
def test_a_long_class_list_is_stored_once(photos, tmp_path, format):
    classes = ["cat", "dog", "owl", *(f"class number {n}" for n in range(20_000))]
    one = imgpack.pack(photos, tmp_path / "one", format, classes=classes)
    many = imgpack.pack(photos, tmp_path / "many", format, classes=classes, shard_size="50kB")
    assert many.size < 1.1 * one.size
    last = sorted(path for path in (tmp_path / "many").iterdir() if path.suffix in (".parquet", ".h5", ".beton"))[-2]
    alone = imgpack.open(shutil.copy(last, tmp_path / "alone"))
    assert all(sample.key.startswith(alone.classes[sample.label]) for sample in alone)
    for path in (*tmp_path.glob("many/*.arrow"), tmp_path / "many/imgpack.json"):
        path.unlink()
    cli("index", tmp_path / "many")
    rebuilt = imgpack.open(tmp_path / "many")
    assert (rebuilt.classes, contents(rebuilt)) == (classes, contents(imgpack.open(photos)))
    if format == "parquet":
        import datasets

        rows = datasets.Dataset.from_parquet(str(tmp_path / "many/*.parquet"), cache_dir=str(tmp_path / "cache"))
        assert (len(rows), rows.features["label"].names) == (26, classes)
