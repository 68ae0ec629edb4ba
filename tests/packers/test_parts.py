import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import imgpack
from imgpack import ImgpackError
from tests.support import cli, files_of, write_files

SMALL = {"shard_size": "6kB"}


@pytest.fixture
def source(tmp_path):
    return write_files(tmp_path / "source", {f"{name}/{i}.jpg": None for name in ("cat", "dog") for i in range(6)})


@pytest.mark.slow
def test_parts_give_the_bytes_of_one_run_once_all_are_in(source, tmp_path, format):
    imgpack.pack(source, tmp_path / "wanted", format, **SMALL)
    command = ["pack", source, tmp_path / "out", "--format", format, "--shard-size", "6kB", "--part"]
    for part, waiting in (("3/3", "(1, 2)"), ("1/3", "(2)"), ("1/3", "(2)")):
        assert waiting in cli(*command, part)
        assert "has not finished" in cli("info", tmp_path / "out", status=1)
    assert "Packed 12 images" in cli(*command, "2/3")
    assert files_of(tmp_path / "out") == files_of(tmp_path / "wanted")
    assert not list((tmp_path / "out").glob(".*"))


@pytest.mark.slow
@pytest.mark.parametrize("count", [4, 9])  # the latter is more than there are shards
def test_parts_that_start_and_end_together_publish_once(source, tmp_path, count):
    options, start = {"split": "0.5,0.5", **SMALL}, threading.Barrier(count)
    imgpack.pack(source, tmp_path / "wanted", **options)

    def part(number):
        start.wait()
        return imgpack.pack(source, tmp_path / "out", part=(number + 1, count), **options)

    for _ in range(3):
        with ThreadPoolExecutor(count) as pool:
            assert [summary.count for summary in pool.map(part, range(count))].count(12) == 1
        assert files_of(tmp_path / "out") == files_of(tmp_path / "wanted")
        shutil.rmtree(tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_the_old_pack_stays_until_the_last_part(source, tmp_path, mode):
    for name in ("out", "wanted"):
        imgpack.pack(source, tmp_path / name, **SMALL)
    write_files(source, {f"ant/{i}.jpg": None for i in range(6)})
    imgpack.pack(source, tmp_path / "wanted", **{mode: True}, **SMALL)
    for part in ("1/2", "2/2"):
        assert len(imgpack.open(tmp_path / "out")) == 12
        imgpack.pack(source, tmp_path / "out", part=part, **{mode: True}, **SMALL)
    assert files_of(tmp_path / "out") == files_of(tmp_path / "wanted")


def test_a_part_with_other_options_or_another_source_is_refused(source, tmp_path):
    imgpack.pack(source, tmp_path / "out", part="1/2", **SMALL)
    staged = files_of(tmp_path / "out")
    with pytest.raises(ImgpackError, match="other options"):
        imgpack.pack(source, tmp_path / "out", part="2/2", seed=1, **SMALL)
    with pytest.raises(ImgpackError, match="source that has changed"):
        imgpack.pack(imgpack.open(source).subset(range(11)), tmp_path / "out", part="2/2", **SMALL)
    assert staged.items() <= files_of(tmp_path / "out").items()


def test_a_plain_run_completes_what_parts_began(source, tmp_path):
    imgpack.pack(source, tmp_path / "out", part="1/2", **SMALL)
    assert imgpack.pack(source, tmp_path / "out", **SMALL).resumed == 3
    cli("verify", tmp_path / "out", "--source", source)


def test_a_shard_lost_after_its_part_ended_stops_publishing(source, tmp_path):
    imgpack.pack(source, tmp_path / "out", part="1/2", **SMALL)
    next((tmp_path / "out").rglob("shard-00002.tar")).unlink()
    with pytest.raises(ImgpackError, match="shard 2 is missing"):
        imgpack.pack(source, tmp_path / "out", part="2/2", **SMALL)
    assert not (tmp_path / "out/imgpack.json").exists()


def test_the_limit_on_bad_files_holds_for_all_parts_together(source, tmp_path):
    write_files(source, {f"{name}/bad{i}.jpg": b"no image" for name in ("cat", "dog") for i in range(6)})
    with pytest.warns(imgpack.ImgpackWarning):
        imgpack.pack(source, tmp_path / "out", part="1/2", **SMALL)
    with pytest.raises(ImgpackError, match="12 of 24 files"):
        imgpack.pack(source, tmp_path / "out", part="2/2", **SMALL)


@pytest.mark.parametrize("part", ["0/2", "3/2", "1", "a/b"])
def test_parts_count_from_one(source, tmp_path, part):
    assert "K from 1 to N" in cli("pack", source, tmp_path / "out", "--part", part, status=2)
