import json
import os
import shutil

import numpy as np
import pytest

import imgpack
from imgpack import DamagedError, ImgpackError, ImgpackWarning
from imgpack.dataset.manifest import VERSION, to_checked_json
from tests.support import cli, encoded, picture, write_files


@pytest.fixture
def pack(packs, format, tmp_path):
    return shutil.copytree(packs[format], tmp_path / "pack")


def data_files(pack):
    return [pack / shard["data"] for shard in json.loads((pack / "imgpack.json").read_text())["shards"]]


def place_of(pack, image):
    return next((path, at) for path in data_files(pack) if (at := path.read_bytes().find(image)) >= 0)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 4
    path.write_bytes(data)


def named(output):
    return {line.partition(" is damaged in ")[0] for line in output.splitlines() if " is damaged in " in line}


def test_flipped_bits_are_traced_to_their_samples(pack, photos):
    assert "26 samples" in cli("verify", pack, "--source", photos)
    for key in ("cat/003.jpg", "owl/000.jpg"):
        path, at = place_of(pack, (photos / key).read_bytes())
        flip(path, at + 1000)
    assert named(cli("verify", pack, status=1)) == {"cat/003.jpg", "owl/000.jpg"}
    with pytest.raises(DamagedError, match=r"cat/003\.jpg.*checksum"):
        imgpack.open(pack)[3]


def test_truncation_names_the_samples_past_the_cut(pack, photos):
    path, cut = place_of(pack, (photos / "dog/002.jpg").read_bytes())
    places = {sample.key: place_of(pack, sample.data) for sample in imgpack.open(photos)}
    os.truncate(path, cut + 5)
    output = cli("verify", pack, status=1)
    assert f"{path.name} is truncated" in output
    assert named(output) == {key for key, (file, at) in places.items() if file == path and at >= cut}
    with pytest.raises(DamagedError, match="truncated"):
        imgpack.open(pack)


@pytest.mark.slow
def test_every_file_is_checked(pack):
    for path in pack.iterdir():
        flip(path, 3)
        assert path.name in cli("verify", pack, status=1)
        flip(path, 3)


@pytest.mark.parametrize("format", ["webdataset"])
def test_a_missing_shard_a_swapped_index_and_a_newer_version_each_have_their_error(pack, packs):
    data_files(pack)[1].rename(pack / "away")
    assert "shard-00001.tar is missing" in (output := cli("verify", pack, status=1)) and named(output)
    with pytest.raises(DamagedError, match=r"shard-00001\.tar.*missing"):
        imgpack.open(pack)
    (pack / "away").rename(data_files(pack)[1])

    shutil.copy(packs["tfrecord"] / "index-00000.arrow", pack)
    assert "index-00000.arrow fails its checksum" in cli("verify", pack, status=1)
    with pytest.raises(DamagedError, match="another pack's"):
        imgpack.open(pack)

    manifest = pack / "imgpack.json"
    manifest.write_text(manifest.read_text().replace('"version": 1', f'"version": {VERSION + 1}'))
    for command in ("verify", "info"):
        assert "Upgrade imgpack" in cli(command, pack, status=1)


@pytest.mark.parametrize("format", ["lmdb"])
@pytest.mark.parametrize("name", ["../precious", "/precious", "a\0b"])
def test_a_manifest_cannot_claim_files_elsewhere(pack, photos, name):
    (pack.parent / "precious").write_bytes(b"mine")
    content = json.loads((pack / "imgpack.json").read_text())
    content["files"][name] = {"size": 4, "crc32c": content.pop("crc32c")}
    (pack / "imgpack.json").write_bytes(to_checked_json(content))
    with pytest.raises(DamagedError, match="manifest is damaged"):
        imgpack.pack(photos, pack, overwrite=True)
    assert (pack.parent / "precious").exists()


def test_samples_larger_than_a_read_are_checked_whole(tmp_path):
    padded = encoded(picture(0)) + np.random.default_rng(0).bytes(9 << 20)
    source = write_files(tmp_path / "source", {"a.jpg": None, "b.jpg": padded, "c.jpg": None})
    imgpack.pack(source, tmp_path / "pack", shuffle=False)
    cli("verify", tmp_path / "pack")
    flip(tmp_path / "pack/shard-00000.tar", 5 << 20)
    assert named(cli("verify", tmp_path / "pack", status=1)) == {"b.jpg"}


@pytest.mark.parametrize("options", [{"max_side": 12}, {"split": "0.5,0.5"}])
def test_source_lists_every_difference(tmp_path, options):
    source = write_files(tmp_path / "source", {f"cat/{i}.jpg": None for i in range(4)})
    imgpack.pack(source, tmp_path / "pack", **options)
    assert "holds all of" in cli("verify", tmp_path / "pack", "--source", source)
    flip(source / "cat/0.jpg", 15)
    (source / "cat/1.jpg").rename(source / "cat/9.jpg")
    (source / "cat/link.jpg").symlink_to("nowhere")
    assert cli("verify", tmp_path / "pack", "--source", source, status=1).splitlines()[:-1] == [
        "cat/9.jpg is not in the pack",
        "cat/1.jpg is no longer in the source",
        "cat/0.jpg differs from the source",
        "cat/link.jpg is not in the pack: it is a broken link",
    ]


def test_a_rejected_file_is_not_held(tmp_path):
    source = write_files(tmp_path / "source", {"a.jpg": None, "b.jpg": b"no image"})
    with pytest.warns(ImgpackWarning):
        imgpack.pack(source, tmp_path / "pack")
    assert "b.jpg is not in the pack" in cli("verify", tmp_path / "pack", "--source", source, status=1)


def test_labels_are_compared_when_their_table_is_given(tmp_path):
    source, table = write_files(tmp_path / "source", {"a.jpg": None, "b.jpg": None}), tmp_path / "labels.csv"
    table.write_text("file,label\na.jpg,cat\nb.jpg,dog\n")
    imgpack.pack(source, tmp_path / "pack", labels=table)
    cli("verify", tmp_path / "pack", "--source", source)
    cli("verify", tmp_path / "pack", "--source", source, "--labels", table)
    table.write_text("file,label\na.jpg,cat\nb.jpg,ant\n")
    output = cli("verify", tmp_path / "pack", "--source", source, "--labels", table, status=1)
    assert "b.jpg has another label" in output and "a.jpg" not in output


def test_a_split_that_is_lost_is_noticed(tmp_path):
    source = write_files(tmp_path / "source", {"train/cat/0.jpg": None, "val/cat/1.jpg": None})
    imgpack.pack(source, tmp_path / "pack")
    cli("verify", tmp_path / "pack", "--source", source)
    (tmp_path / "pack/val/imgpack.json").unlink()
    output = cli("verify", tmp_path / "pack", "--source", source, status=1)
    assert "val/imgpack.json is missing" in output and "val is a split that the pack lacks" in output


def test_what_is_no_pack_does_not_pass(photos):
    from imgpack.options import OpenOptions
    from imgpack.tools.verify import verify

    with pytest.raises(ImgpackError, match="no checksums to verify"):
        verify(str(photos), None, OpenOptions())
