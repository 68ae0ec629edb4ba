import os

import pyarrow as pa
import pytest

import imgpack
from imgpack.dataset import View
from imgpack.dataset.index import encode_key
from imgpack.dataset.source import Source
from tests.support import cli, encoded, files_of, picture, write_files


def test_unpack_restores_the_source_byte_for_byte(packs, photos, format, tmp_path):
    assert cli("unpack", packs[format], tmp_path / "out").splitlines() == [f"Unpacked 26 images: {tmp_path}/out"]
    assert files_of(tmp_path / "out") == files_of(photos)


@pytest.mark.filterwarnings("ignore:.*no images in")
@pytest.mark.parametrize(
    ("top", "options"), [(("", ""), {}), (("", ""), {"split": "0.5,0.5"}), (("train/", "val/"), {})]
)
def test_odd_names_splits_and_empty_classes_come_back(tmp_path, top, options):
    names = ["cat/a b.1.JPG", "cat/deep/er/\N{SNOWMAN}.jpg", "dog/" + os.fsdecode(b"\xff.jpg"), "dog/-x\n.jpg"]
    source = write_files(tmp_path / "source", {top[n % 2] + name: None for n, name in enumerate(names)})
    (source / top[0] / "ant").mkdir()
    imgpack.pack(source, tmp_path / "pack", **options)
    cli("unpack", tmp_path / "pack", tmp_path / "out")
    assert files_of(tmp_path / "out") == files_of(source)
    assert (tmp_path / "out" / top[0] / "ant").is_dir()


def test_rewritten_images_are_counted(tmp_path):
    source = write_files(tmp_path / "source", {"a.jpg": None, "b.png": encoded(picture(1), "PNG")})
    imgpack.pack(source, tmp_path / "pack", "beton")
    assert "not the source's bytes: 1 image" in cli("unpack", tmp_path / "pack", tmp_path / "out")
    assert (imgpack.open(tmp_path / "out")[1].decode() == picture(1)).all()


class Keyed(Source):
    """Distinct images under any keys, as another tool's file may have them."""

    def __init__(self, keys):
        self.images = [encoded(picture(seed, 24, 20)) for seed in range(len(keys))]
        columns = {"key": pa.array(map(encode_key, keys), pa.large_binary()), "label": pa.nulls(len(keys))}
        columns |= {"extras": pa.nulls(len(keys), pa.large_string()), "size": list(map(len, self.images))}
        super().__init__("keyed", "keyed", pa.table(columns), [])

    def fetch(self, rows):
        return [self.images[row] for row in rows]


def test_no_key_leads_outside_and_no_sample_is_lost(tmp_path):
    keys = ["../up.jpg", f"{tmp_path}/absolute.jpg", "a/../../up.jpg", "", ".", "nul\0.jpg", "x" * 300, "\x1b[2J/"]
    keys += ["imgpack-renamed/sample-000000000.jpg", "twice.jpg", "twice.jpg", "twice.jpg/under.jpg", "d/e.jpg", "d"]
    source = Keyed(keys)
    imgpack.pack(imgpack.Dataset(View(source)), tmp_path / "pack", shuffle=False)
    output = cli("unpack", tmp_path / "pack", tmp_path / "out")
    assert "no safe file name: 12" in output and "\x1b" not in output
    assert sorted(os.listdir(tmp_path)) == ["out", "pack"]
    assert sorted(files_of(tmp_path / "out").values()) == sorted(source.images)


def test_the_target_must_be_new_and_outside_the_pack(photos, tmp_path):
    imgpack.pack(photos, tmp_path / "pack")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/cat").symlink_to(tmp_path)
    before = files_of(tmp_path / "pack")
    assert "not an empty folder" in cli("unpack", tmp_path / "pack", tmp_path / "out", status=1)
    assert "inside the source" in cli("unpack", tmp_path / "pack", tmp_path / "pack/out", status=1)
    assert files_of(tmp_path / "pack") == before and sorted(os.listdir(tmp_path)) == ["out", "pack"]


def test_sound_samples_are_saved_from_a_damaged_pack(photos, tmp_path):
    imgpack.pack(photos, tmp_path / "pack", "lmdb")
    wanted, data = files_of(photos), (tmp_path / "pack/data.mdb").read_bytes()
    image = wanted.pop("dog/004.jpg")
    (tmp_path / "pack/data.mdb").write_bytes(data.replace(image, image[:-1] + b"!"))
    assert "left out: dog/004.jpg" in cli("unpack", tmp_path / "pack", tmp_path / "out", status=1)
    assert files_of(tmp_path / "out") == wanted


def test_labels_that_the_tree_cannot_hold_are_pointed_out(tmp_path):
    source = write_files(tmp_path / "source", {"a.jpg": None, "../labels.csv": b"file,label\na.jpg,cat\n"})
    imgpack.pack(source, tmp_path / "pack", labels=tmp_path / "labels.csv")
    assert "keep the pack or its label table" in cli("unpack", tmp_path / "pack", tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["a.jpg"]
