"""Folders as people really have them."""

import csv
import json
import os
import shutil
import sys

import numpy as np
import pytest

import imgpack
from tests.support import cli, contents, encoded, files_of, picture, python, write_files


def named(path, **options):
    dataset = imgpack.open(path, **options)
    return [(sample.key, dataset.classes[sample.label]) for sample in dataset]


@pytest.mark.slow
def test_nested_and_awkward_names_come_in_image_folders_order(tmp_path, format):
    from torchvision.datasets import ImageFolder

    keys = [
        "b/z.JPG",
        "b/deep/er/x.jpeg",
        "b/deep-2/y.Png",
        "B/é ü.jpg",
        "a.b/a.b.jpg",
        "a/\udcff.jpg",
        "a/" + "n" * 250 + ".jpg",
    ]
    source = write_files(tmp_path / "src", dict.fromkeys([*keys, "a.b/a.jpg", "a.b/a.png", "\udcfe/x.jpg"]))
    imgpack.pack(source, tmp_path / "dst", format)
    dataset = imgpack.open(tmp_path / "dst")
    assert [(str(source / sample.key), sample.label) for sample in dataset] == ImageFolder(source).samples
    assert dataset.classes == ImageFolder(source).classes
    assert "a/\\xff.jpg" in dataset.table["key"].to_pylist()
    assert "\\udcfe" in cli("info", tmp_path / "dst")


def test_junk_is_counted_and_never_a_class(tmp_path):
    junk = [".ipynb_checkpoints/a.jpg", "__MACOSX/cat/._a.jpg", "cat/._a.jpg", "cat/.DS_Store", "cat/Thumbs.db"]
    source = write_files(
        tmp_path / "src", {**dict.fromkeys([*junk, "cat/a.jpg", "dog/no-suffix"]), "notes.txt": b"hello"}
    )
    summary = imgpack.pack(source, tmp_path / "dst")
    assert named(tmp_path / "dst") == [("cat/a.jpg", "cat"), ("dog/no-suffix", "dog")]
    assert (summary.skipped, summary.rejected) == ({"hidden or system files": 5, ".txt files": 1}, [])


def test_links_are_followed_and_loops_are_not(tmp_path):
    write_files(tmp_path, {"src/cat/a.jpg": None, "elsewhere/b.jpg": None})
    for link, target in {"dog": "../elsewhere", "cat/loop": "..", "cat/gone.jpg": "nothing"}.items():
        (tmp_path / "src" / link).symlink_to(target)
    os.mkfifo(tmp_path / "src/cat/pipe.jpg")
    with pytest.warns(imgpack.ImgpackWarning, match="2 left out"):
        summary = imgpack.pack(tmp_path / "src", tmp_path / "dst")
    assert named(tmp_path / "dst") == [("cat/a.jpg", "cat"), ("dog/b.jpg", "dog")]
    assert (summary.skipped, [key for key, _ in summary.rejected]) == (
        {"link loops": 1},
        ["cat/gone.jpg", "cat/pipe.jpg"],
    )


def test_a_flat_folder_has_no_labels(tmp_path, format):
    imgpack.pack(write_files(tmp_path / "src", {"b.jpg": None, "a.jpg": None}), tmp_path / "dst", format)
    dataset = imgpack.open(tmp_path / "dst")
    assert (dataset.labels, dataset.classes, dataset[0].key, dataset[0].label) == (None, [], "a.jpg", None)
    assert next(iter(imgpack.Loader(dataset, 2))).labels is None


def test_splits_share_one_class_map(tmp_path):
    keys = ["train/ant/1.jpg", "train/bee/1.jpg", "train/cow/1.jpg", "Validation/cow/1.jpg", "test/1.jpg"]
    source = write_files(tmp_path / "src", dict.fromkeys(keys))
    assert "val: 1 image" in cli("pack", source, tmp_path / "dst")
    assert imgpack.open(tmp_path / "dst/val").labels.tolist() == [2]
    assert imgpack.open(tmp_path / "dst/test").labels is None
    for path in (source, tmp_path / "dst"):
        with pytest.raises(imgpack.ImgpackError, match="holds the splits train, val, test"):
            imgpack.open(path)
    with pytest.warns(imgpack.ImgpackWarning, match="classes differ"):
        imgpack.open(source / "Validation")
    assert imgpack.open(source / "Validation", classes=tmp_path / "dst/train").labels.tolist() == [2]


def test_a_class_called_train_and_file_names_imply_no_split(tmp_path):
    write_files(tmp_path, dict.fromkeys(["bus/val_1.jpg", "train/test_1.jpg"]))
    assert named(tmp_path) == [("bus/val_1.jpg", "bus"), ("train/test_1.jpg", "train")]
    write_files(tmp_path, {"val/cat/1.jpg": None})
    with pytest.raises(imgpack.ImgpackError, match="could be splits or classes"):
        imgpack.open(tmp_path)


def test_a_flat_val_gets_a_warning_and_then_labels(tmp_path):
    source = write_files(tmp_path / "src", dict.fromkeys(["train/ant/1.jpg", "train/bee/2.jpg", "val/7.jpg"]))
    assert "--labels" in cli("pack", source, tmp_path / "dst")
    (tmp_path / "val.csv").write_text("id,label\n7,bee\n")
    assert "Warning" not in cli("pack", source, tmp_path / "labelled", "--labels", tmp_path / "val.csv")
    assert imgpack.open(tmp_path / "labelled/val").labels.tolist() == [1]
    assert named(tmp_path / "labelled/train") == [("ant/1.jpg", "ant"), ("bee/2.jpg", "bee")]


@pytest.mark.filterwarnings("ignore:.*identical images in two splits")
def test_split_is_seeded_stratified_and_lasting(tmp_path):
    def sides(name, **options):
        imgpack.pack(source, tmp_path / name, split="0.8,0.2", **options)
        return [{sample.key for sample in imgpack.open(tmp_path / name / side)} for side in ("train", "val")]

    source = write_files(tmp_path / "src", {f"{c}/{i}.jpg": None for c, n in (("a", 30), ("b", 10)) for i in range(n)})
    train, val = sides("one")
    assert (len(train | val), sorted(key[0] for key in val)) == (40, ["a"] * 6 + ["b"] * 2)
    assert sides("two") == [train, val] != sides("three", seed=1)
    write_files(source, {f"{c}/new{i}.jpg": None for c in "ab" for i in range(15)})
    later_train, later_val = sides("one", overwrite=True)
    assert train < later_train and val < later_val and len(later_val) == 14


def test_classes_from_a_list_a_file_or_a_pack(photos, packs, tmp_path):
    (tmp_path / "classes.txt").write_bytes("owl\r\nemu\r\ncat\r\ndog\r\n".encode("utf-16"))
    for source in (photos, packs["parquet"]):
        for classes in (["owl", "emu", "cat", "dog"], "owl,emu,cat,dog", tmp_path / "classes.txt"):
            assert imgpack.open(source, classes=classes).labels[[0, 10, 20]].tolist() == [2, 3, 0]
        with pytest.raises(imgpack.ImgpackError, match=r"lacks 1 of its classes \('dog'\)"):
            imgpack.open(source, classes=["owl", "cat"])


def test_numeric_folders(tmp_path):
    write_files(tmp_path, {f"{name}/a.jpg": None for name in (0, 1, 2, 10)})
    with pytest.warns(imgpack.ImgpackWarning, match="sort as text"):
        assert imgpack.open(tmp_path).classes == ["0", "1", "10", "2"]
    assert {s.key: s.label for s in imgpack.open(tmp_path, numeric_classes=True)} == {
        f"{n}/a.jpg": n for n in (0, 1, 2, 10)
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_archive_packs_like_its_folder(photos, tmp_path, kind, wrapped):
    inside = (photos.parent, photos.name) if wrapped else (photos, ".")
    archive = shutil.make_archive(tmp_path / "archive", kind, *inside)
    imgpack.pack(archive, tmp_path / "from-archive")
    imgpack.pack(photos, tmp_path / "from-folder")
    assert files_of(tmp_path / "from-archive") == files_of(tmp_path / "from-folder")
    os.truncate(archive, os.path.getsize(archive) // 2)
    assert "archive." + kind in cli("pack", archive, tmp_path / "cut", status=1)


def test_bad_files_are_listed_with_their_causes(tmp_path):
    good = encoded(picture(0))
    bad = {"=a/empty.jpg": b"", "=a/half.jpg": good[:2500], "=a/page.jpg": b"<!DOCTYPE html>", "stray.jpg": good}
    bad |= {"=a/zeros.jpg": good[:2500].ljust(len(good), b"\0"), "=a/closed.jpg": good[:2500] + b"\xff\xd9"}
    source = write_files(tmp_path / "src", {**bad, "=a/no-end-marker.jpg": good[:-2], "=a/trailer.jpg": good + b"more"})
    before = files_of(source)
    assert "Rejected: 6" in cli("pack", source, tmp_path / "dst")
    causes = dict(csv.reader((tmp_path / "dst/rejected.csv").read_text().splitlines()))
    for key, word in {
        "empty": "empty",
        "half": "truncated",
        "page": "HTML",
        "zeros": "truncated",
        "closed": "ends",
    }.items():
        assert word in causes[f"'=a/{key}.jpg"]
    first, second = imgpack.open(tmp_path / "dst")
    assert np.array_equal(first.decode(), second.decode())
    assert files_of(source) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("good", "bad", "flags", "status"),
    [
        (5, 10, [], 0),
        (5, 11, [], 1),
        (1100, 11, [], 0),
        (5, 11, ["--on-error=skip"], 0),
        (5, 1, ["--on-error=fail"], 1),
        (0, 2, ["--on-error=skip"], 1),
    ],
)
def test_how_many_bad_files_are_tolerated(tmp_path, good, bad, flags, status):
    jpeg = encoded(picture(0, 8, 8))
    write_files(tmp_path / "src", {f"a/{i}.jpg": jpeg if i < good else b"" for i in range(good + bad)})
    cli("pack", tmp_path / "src", tmp_path / "dst", *flags, status=status)
    assert (tmp_path / "dst/imgpack.json").exists() == (status == 0)


def test_the_pixel_limit_is_applied_to_the_header(tmp_path):
    jpeg = bytearray(encoded(picture(0)))
    at = jpeg.index(b"\xff\xc0") + 5
    jpeg[at : at + 4] = b"\xea\x60\xea\x60"
    source = write_files(
        tmp_path / "src", {"a/bomb.jpg": bytes(jpeg), "a/big.png": encoded(picture(1), "PNG"), "a/ok.jpg": None}
    )
    assert "60000 x 60000 pixels exceed the limit" in cli("pack", source, tmp_path / "one")
    assert "a/big.png: its 160 x 120 pixels" in cli("pack", source, tmp_path / "two", "--max-pixels", 1000)


def test_dry_run_reports_and_writes_nothing(photos, packs, format, tmp_path):
    summary = imgpack.pack(photos, tmp_path / "dst", format, dry_run=True)
    assert (summary.count, list(tmp_path.iterdir())) == (26, [])
    assert summary.size == pytest.approx(imgpack.pack(photos, tmp_path / "dst", format).size, rel=0.1)


def test_info_finds_duplicates_within_and_between_splits(tmp_path):
    one, two = encoded(picture(1)), encoded(picture(2))
    files = {"train/a/1.jpg": one, "val/a/1.jpg": one, "train/a/2.jpg": two, "train/b/2.jpg": two, "val/b/3.jpg": None}
    imgpack.pack(write_files(tmp_path / "src", files), tmp_path / "dst")
    for path in ("src", "dst"):
        found = json.loads(cli("info", tmp_path / path, "--json"))
        groups = [["train/a/1.jpg", "val/a/1.jpg"], ["train/a/2.jpg", "train/b/2.jpg"]]
        assert found["duplicates"] == {"copies": 2, "across_splits": 1, "with_different_labels": 1, "groups": groups}
        assert found["splits"]["val"]["image_sizes"]["width"]["max"] == 160


def test_names_cannot_drive_the_terminal(tmp_path):
    write_files(tmp_path / "src", {"\x1b[2J[red]x/a.jpg": None, "b/\x1b]0;t\x07.jpg": b""})
    output = cli("pack", tmp_path / "src", tmp_path / "dst") + cli("info", tmp_path / "dst")
    assert "\\x1b[2J[red]x" in output and "\x07" not in output


def test_heif_without_its_extra_stops_at_the_start_unless_skipped(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    source = write_files(tmp_path / "src", {"a/1.jpg": None, "a/2.HEIC": b"\0\0\0\x18ftypheic" + bytes(40)})
    assert '"heif" extra' in cli("pack", source, tmp_path / "dst", status=1)
    assert not (tmp_path / "dst").exists()
    cli("pack", source, tmp_path / "dst", "--on-error", "skip")
    assert len(contents(imgpack.open(tmp_path / "dst"))) == 1


def test_exit_statuses(tmp_path):
    assert "no such file" in cli("pack", tmp_path / "none", tmp_path / "dst", status=1)
    assert "no images" in cli("pack", write_files(tmp_path / "src", {"a.txt": b"x"}), tmp_path / "dst", status=1)
    assert "500MB" in cli("pack", tmp_path / "src", tmp_path / "dst", "--shard-size", "big", status=2)


@pytest.mark.slow
def test_a_folder_opens_while_the_interpreter_shuts_down(photos):
    code = f"import atexit, imgpack; opening = imgpack.open; atexit.register(lambda: print(len(opening('{photos}'))))"
    assert python(code) == "26\n"


def test_a_looping_link_with_the_name_of_a_split_is_only_a_broken_link(photos, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "photos")
    (folder / "test").symlink_to("test")
    with pytest.warns(imgpack.ImgpackWarning, match="broken link"):
        assert len(imgpack.open(folder)) == 26


def test_none_switches_an_option_off(photos, tmp_path):
    imgpack.pack(photos, tmp_path / "pack", seek_index=None)
    assert not list(tmp_path.glob("pack/*.seek"))
    with pytest.raises(imgpack.ImgpackError, match="seed is None"):
        imgpack.pack(photos, tmp_path / "other", seed=None)
