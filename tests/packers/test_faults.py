import os
import random
import shutil
import signal
import subprocess
import sys
import textwrap
import warnings

import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from imgpack.dataset import view_of
from imgpack.dataset.manifest import STAGING
from tests.support import ROOT, cli, contents, encoded, files_of, lacking, picture, python, write_files

sys.path.append(str(ROOT / "scripts/benchmarks"))
import faults

# Python warns of any fork once a library has started threads; the children here use none of them.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
SMALL = {"shard_size": "6kB"}  # two or three samples


@pytest.fixture
def source(tmp_path):
    return write_files(tmp_path / "source", {f"{name}/{i}.jpg": None for name in ("cat", "dog") for i in range(4)})


def signalled_when(is_moment, run, sent=signal.SIGKILL):
    """Have `run` signal its own process just before the file operation that `is_moment` picks."""

    def hook(event, arguments):
        if event in ("os.rename", "os.remove", "os.rmdir") and is_moment(event, str(arguments[event == "os.rename"])):
            os.kill(os.getpid(), sent)

    def work():
        warnings.simplefilter("ignore")
        sys.addaudithook(hook)
        run()

    return work


def interrupt(source, target, before="2.done", **options):
    work = signalled_when(lambda _, name: name.endswith(before), lambda: imgpack.pack(source, target, **options))
    assert faults.in_child(work) == "killed"


@pytest.mark.slow
def test_random_kills_and_damage_give_no_wrong_sample(format, tmp_path):
    source, chance = faults.write_source(tmp_path / "source", 18), random.Random(format)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outcomes = faults.kill_trials(tmp_path, source, format, 3, chance)
        outcomes += faults.damage_trials(tmp_path, source, format, 10, chance)
    assert outcomes.total() == 13 and not [outcome for outcome in outcomes if "FAILED" in outcome]


def opened(target):
    from imgpack.options import OpenOptions
    from imgpack.readers.api import open_splits

    return {split: contents(imgpack.Dataset(view)) for split, view in open_splits(target, OpenOptions()).items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"format": "lmdb", "shard_size": "12kB"}, {"split": "0.5,0.5", "format": "beton"}),
        ({"split": "0.5,0.25,0.25", "format": "beton"}, {"split": "0.75,0.25", "format": "beton"}),
    ],
)
@pytest.mark.filterwarnings("ignore::imgpack.ImgpackWarning")
def test_overwrite_killed_at_every_step_leaves_the_old_pack_or_the_new(source, tmp_path, old, new):
    target = tmp_path / "target"
    imgpack.pack(source, tmp_path / "old", **old)
    imgpack.pack(source, tmp_path / "new", **new)
    write_files(tmp_path, {"old/notes.txt": b"mine", "new/notes.txt": b"mine"})
    whole, seen = [opened(tmp_path / "old"), opened(tmp_path / "new")], []
    for step in range(1000):
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(tmp_path / "old", target)
        countdown = iter(range(step, -1000, -1))
        run = lambda: imgpack.pack(source, target, overwrite=True, **new)  # noqa: E731
        if faults.in_child(signalled_when(lambda *_: next(countdown) == 0, run)) == "None":  # noqa: B023
            break
        try:
            seen.append(whole.index(opened(target)))
        except ImgpackError as error:
            assert "has not finished" in str(error)
            seen.append(0.5)
        run()
        assert faults.files_of(target) == faults.files_of(tmp_path / "new")
    assert seen == sorted(seen) and set(seen) == {0, 0.5, 1}


@pytest.mark.slow
def test_resume_keeps_finished_shards_and_gives_the_same_bytes(source, tmp_path, format):
    imgpack.pack(source, tmp_path / "wanted", format, **SMALL)
    interrupt(source, tmp_path / "out", format=format, **SMALL)
    finished = {path.stat().st_ino for path in (tmp_path / "out" / STAGING).glob("work/[01]/*/*") if path.is_file()}
    cli("info", tmp_path / "out", status=1)
    output = cli("pack", source, tmp_path / "out", "--format", format, "--shard-size", "6kB")
    assert "kept 2 finished shards" in output
    assert finished and finished <= {path.stat().st_ino for path in (tmp_path / "out").iterdir()}
    assert faults.files_of(tmp_path / "out") == faults.files_of(tmp_path / "wanted")


def test_a_single_file_starts_over_and_says_so(source, tmp_path):
    interrupt(source, tmp_path / "out", "0.done", format="lmdb")
    with pytest.warns(ImgpackWarning, match="one lmdb file, so packing starts over"):
        imgpack.pack(source, tmp_path / "out", "lmdb")
    assert contents(imgpack.open(tmp_path / "out")) == contents(imgpack.open(source))


def test_a_run_killed_while_publishing_is_finished_by_the_same_command(source, tmp_path):
    interrupt(source, tmp_path / "out", "imgpack.json", **SMALL)
    with pytest.raises(ImgpackError, match="has not finished"):
        imgpack.open(tmp_path / "out")
    assert imgpack.pack(source, tmp_path / "out", **SMALL).count == len(imgpack.open(tmp_path / "out")) == 8


def swap_contents_keeping_size_and_time(source):
    for path in source.rglob("*.jpg"):
        status, data = path.stat(), bytearray(path.read_bytes())
        data[15] ^= 1  # the pixel density
        path.write_bytes(data)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        swap_contents_keeping_size_and_time,
        lambda source: (source / "cat/0.jpg").rename(source / "dog/9.jpg"),
        lambda source: write_files(source, {"ant/0.jpg": None}),
    ],
)
def test_resume_notices_a_changed_source(source, tmp_path, change):
    interrupt(source, tmp_path / "out", **SMALL)
    change(source)
    with pytest.warns(ImgpackWarning, match="changed"):
        assert imgpack.pack(source, tmp_path / "out", **SMALL).resumed == 0
    imgpack.pack(source, tmp_path / "wanted", **SMALL)
    assert files_of(tmp_path / "out") == files_of(tmp_path / "wanted")


@pytest.mark.filterwarnings("ignore::imgpack.ImgpackWarning")
def test_resume_takes_in_a_file_that_was_mended(source, tmp_path):
    good = (source / "cat/0.jpg").read_bytes()
    (source / "cat/0.jpg").write_bytes(bytes(len(good)))
    interrupt(source, tmp_path / "out", shuffle=False, **SMALL)
    (source / "cat/0.jpg").write_bytes(good)
    summary = imgpack.pack(source, tmp_path / "out", shuffle=False, **SMALL)
    assert (summary.count, summary.rejected, summary.resumed) == (8, [], 1)


def test_resume_remakes_a_staged_shard_that_was_cut_or_lost_its_receipt(source, tmp_path):
    interrupt(source, tmp_path / "out", **SMALL)
    os.truncate(next((tmp_path / "out").rglob("shard-00000.tar")), 1000)
    os.truncate(next((tmp_path / "out").rglob("1.done")), 900)
    assert imgpack.pack(source, tmp_path / "out", **SMALL).resumed == 0
    cli("verify", tmp_path / "out", "--source", source)


def test_other_options_do_not_discard_finished_shards_unasked(source, tmp_path):
    interrupt(source, tmp_path / "out", **SMALL)
    staged = files_of(tmp_path / "out")
    with pytest.raises(ImgpackError, match=r"other options \(seed was 0\)"):
        imgpack.pack(source, tmp_path / "out", seed=1, **SMALL)
    assert files_of(tmp_path / "out") == staged
    with pytest.warns(ImgpackWarning, match="starts over"):
        assert imgpack.pack(source, tmp_path / "out", seed=1, overwrite=True, **SMALL).resumed == 0


def test_a_second_writer_is_refused_and_disturbs_nothing(source, tmp_path):
    target, options = tmp_path / "out", {"split": "0.5,0.5", **SMALL}
    if (first := os.fork()) == 0:
        try:
            is_moment = lambda _, name: name.endswith(f"train/{STAGING}/work/1.done")  # noqa: E731
            signalled_when(is_moment, lambda: imgpack.pack(source, target, **options), signal.SIGSTOP)()
        finally:
            os._exit(0)
    try:
        assert os.WIFSTOPPED(os.waitpid(first, os.WUNTRACED)[1])
        for more in ({}, {"overwrite": True}, {"append": True}, {"part": "1/2"}):
            with pytest.raises(ImgpackError, match="another imgpack is writing"):
                imgpack.pack(source, target, **options, **more)
        with pytest.raises(ImgpackError, match="folder above"):
            imgpack.pack(source, target / "train")
    finally:
        os.kill(first, signal.SIGCONT)
        os.waitpid(first, 0)
    cli("verify", target, "--source", source)


@pytest.mark.slow
def test_a_full_disk_gives_one_line_keeps_the_old_pack_and_resumes(photos, tmp_path):
    unshare = ["unshare", "--mount", "--map-root-user"]
    (disk := tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or subprocess.run([*unshare, "mount", "-t", "tmpfs", "x", disk]).returncode:
        lacking("mount namespaces (unshare --mount), for a small disk")
    code = """
        import pathlib, shutil, subprocess, sys, imgpack, support
        photos, disk = map(pathlib.Path, sys.argv[1:])
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "x", disk], check=True)
        for format in imgpack.options.FORMATS:
            command = ["pack", photos, disk / "out", "--format", format, "--shard-size", "100kB", "--overwrite"]
            imgpack.pack(imgpack.open(photos).subset([0]), disk / "out")
            with open(disk / "ballast", "wb") as ballast:
                for free in (0, 20_000, 150_000, 260_000):
                    ballast.seek(0), ballast.truncate()
                    ballast.write(bytes(max(shutil.disk_usage(disk).free - free, 0))), ballast.flush()
                    output = support.cli(*command, status=1)
                    assert "No space left" in output.splitlines()[-1], output
                    assert len(imgpack.open(disk / "out")) == 1
                    if free < 260_000:
                        shutil.rmtree(disk / "out/.imgpack-partial", ignore_errors=True)
            (disk / "ballast").unlink()
            assert "Resumed" in support.cli(*command), format
            support.cli("verify", disk / "out", "--source", photos)
            shutil.rmtree(disk / "out")
    """
    command = [*unshare, sys.executable, "-c", textwrap.dedent(code), photos, disk]
    result = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, timeout=600)
    assert result.returncode == 0 and not result.stderr, result.stderr


def test_overwrite_replaces_no_file_that_a_pack_does_not_own(source, tmp_path):
    imgpack.pack(source, tmp_path / "out", "lmdb")
    write_files(tmp_path / "out", {"shard-00000.tar": b"mine"})
    with pytest.raises(ImgpackError, match="no pack owns this file"):
        imgpack.pack(source, tmp_path / "out", overwrite=True)
    assert (tmp_path / "out/shard-00000.tar").read_bytes() == b"mine"
    assert view_of(imgpack.open(tmp_path / "out")).source.format == "lmdb"


def test_overwriting_splits_gives_the_sides_of_a_fresh_run(source, tmp_path):
    imgpack.pack(source, tmp_path / "out", split="0.5,0.5")
    for name in ("out", "fresh"):
        imgpack.pack(source, tmp_path / name, split="0.75,0.25", seed=3, overwrite=True)
    assert files_of(tmp_path / "out") == files_of(tmp_path / "fresh")


@pytest.mark.filterwarnings("ignore:.*also in an earlier source")
def test_nothing_is_written_in_a_source_or_cleared_from_it(source, tmp_path):
    imgpack.pack(source, tmp_path / "pack", split="0.5,0.5")
    shutil.copytree(source, tmp_path / "raw/train")
    (tmp_path / "link").symlink_to(source)
    before = faults.files_of(tmp_path)
    for origin, target, more in [
        (source, source / "cat/out", {}),
        (source, tmp_path / "link/out", {}),
        (imgpack.open(source), source, {}),
        (imgpack.open([source, tmp_path / "raw/train"]), source / "out", {}),
        (tmp_path / "pack/train", tmp_path / "pack", {}),
        (tmp_path / "raw/train", tmp_path / "raw", {"split": "0.5,0.5"}),
    ]:
        with pytest.raises(ImgpackError, match="inside the source"):
            imgpack.pack(origin, target, overwrite=True, **more)
    assert faults.files_of(tmp_path) == before


def test_a_failure_before_any_shard_leaves_nothing(tmp_path):
    source = write_files(tmp_path / "source", {"cat/0.jpg": None, "cat/1.jpg": b"no image"})
    with pytest.raises(ImgpackError, match=r"cat/1\.jpg"):
        imgpack.pack(source, tmp_path / "out", on_error="fail")
    assert not (tmp_path / "out").exists()


def test_readers_of_an_overwritten_pack_get_errors_not_other_samples(source, tmp_path):
    import pickle

    imgpack.pack(source, tmp_path / "out")
    dataset = imgpack.open(tmp_path / "out")
    other = write_files(tmp_path / "other", {f"owl/{i}.jpg": encoded(picture(50 + i, 24, 20)) for i in range(8)})
    imgpack.pack(other, tmp_path / "out", overwrite=True)
    for read in (lambda: dataset[0], lambda: pickle.loads(pickle.dumps(dataset))):
        with pytest.raises(imgpack.DamagedError):
            read()


@pytest.mark.slow
def test_more_shards_than_open_files(tmp_path):
    source = write_files(tmp_path / "source", {f"c{i % 3}/{i}.jpg": None for i in range(100)})
    code = """
        import resource, sys, imgpack
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        imgpack.pack(*sys.argv[1:], shard_size=1)
        loader = imgpack.Loader(imgpack.open(sys.argv[2]), 32, shuffle=True, output="numpy")
        print(len({key for batch in loader for key in batch.keys}))
    """
    assert python(textwrap.dedent(code), source, tmp_path / "out") == "100\n"
    assert len(list((tmp_path / "out").glob("*.tar"))) == 100
