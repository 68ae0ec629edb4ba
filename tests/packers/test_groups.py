"""`--split` with `--group-by` and `--group-duplicates`, and identical files in two splits."""

import shutil
import warnings

import numpy as np
import pytest

import imgpack
from tests.support import cli, encoded, picture, write_files


def write_patients(root, count):
    keys = [f"{patient}-{scan}.jpg" for patient in range(count) for scan in range(1 + patient % 4)]
    write_files(root / "scans", dict.fromkeys(keys))
    rows = (f"{key},{'sick' if int(key.split('-')[0]) % 5 == 0 else 'well'},p{key.split('-')[0]}" for key in keys)
    (root / "table.csv").write_text("\n".join(["file,label,patient", *rows]))
    return root / "scans", root / "pack", "--labels", root / "table.csv"


def patients(pack):
    return [{sample.extras["patient"] for sample in imgpack.open(pack / side)} for side in ("train", "val")]


@pytest.mark.slow
def test_a_group_stays_on_one_side_and_the_shares_hold_in_each_class(tmp_path):
    cli("pack", *write_patients(tmp_path, 100), "--split", "0.8,0.2", "--group-by", "patient")
    train, val = patients(tmp_path / "pack")
    assert not train & val and len(train | val) == 100
    counts = np.array([np.bincount(imgpack.open(tmp_path / "pack" / side).labels) for side in ("train", "val")])
    assert counts[1] / counts.sum(axis=0) == pytest.approx([0.2, 0.2], abs=0.04)

    arguments = write_patients(tmp_path, 120)
    write_files(tmp_path / "scans", {f"{patient}-late.jpg": None for patient in range(20)})
    with (tmp_path / "table.csv").open("a") as file:
        file.writelines(f"\n{patient}-late.jpg,well,p{patient}" for patient in range(20))
    cli("pack", *arguments, "--append")
    later_train, later_val = patients(tmp_path / "pack")
    assert train < later_train and val < later_val and not later_train & later_val


def test_the_column_must_be_there(tmp_path):
    arguments = write_patients(tmp_path, 8)
    assert "are 'patient'" in cli("pack", *arguments, "--split", "0.5,0.5", "--group-by", "person", status=1)
    assert "--split" in cli("pack", *arguments, "--group-by", "patient", status=2)


def test_identical_files_on_both_sides_are_named(photos, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", imgpack.ImgpackWarning)
        imgpack.pack(photos, tmp_path / "clean", split="0.5,0.5")
    source = shutil.copytree(photos, tmp_path / "source")
    for number in range(12):
        shutil.copy(source / "cat/000.jpg", source / f"cat/copy-{number}.jpg")
    with pytest.warns(imgpack.ImgpackWarning, match="identical images in two splits.*1 file of val.*copy"):
        imgpack.pack(source, tmp_path / "pack", split="0.5,0.5", short_side=64)


def versions(numbers, qualities=(90, 50), folder=lambda number: "rare" if number % 4 == 0 else "usual"):
    """The files of one picture are named after its number."""
    return {
        f"{folder(number)}/{number}-{quality}.jpg": encoded(picture(number, 64, 64), quality=quality)
        for number in numbers
        for quality in qualities
    }


def pictures(pack):
    keys = (imgpack.open(pack / side).table["key"].to_pylist() for side in ("train", "val"))
    return [{int(key.split("/")[-1].split("-")[0]) for key in side} for side in keys]


@pytest.mark.slow
def test_copies_stay_on_one_side_with_the_classes_balanced_and_after_an_append(tmp_path):
    source, pack = write_files(tmp_path / "source", versions(range(40))), tmp_path / "pack"
    cli("pack", source, pack, "--split", "0.8,0.2")
    assert set.intersection(*pictures(pack))
    cli("pack", source, pack, "--split", "0.8,0.2", "--group-duplicates", "--overwrite")
    train, val = pictures(pack)
    assert not train & val
    assert np.bincount(imgpack.open(pack / "val").labels).tolist() == [4, 12]

    write_files(source, versions(range(50), [70]))
    cli("pack", source, pack, "--append")
    later_train, later_val = pictures(pack)
    assert train <= later_train and val <= later_val and not later_train & later_val
    assert len(later_train | later_val) == 50


def test_many_small_classes_keep_the_shares(tmp_path):
    source = write_files(tmp_path / "source", versions(range(60), [90], lambda number: f"class{number // 2}"))
    imgpack.pack(source, tmp_path / "pack", split=(0.8, 0.2), group_duplicates=True)
    assert list(map(len, pictures(tmp_path / "pack"))) == [48, 12]


@pytest.mark.slow
@pytest.mark.parametrize("label", ["a", "a b"], ids=["one class", "multi-label"])
def test_copies_join_the_groups_of_a_column(tmp_path, label):
    files = versions(range(40), folder=lambda number: "images")
    rows = ["file,label,patient"]
    for at, key in enumerate(files):  # a picture's two files are of two patients, who share their two pictures
        rows.append(f"{key},{label if at % 8 < 4 else 'c'},p{at // 4}-{at % 2}")
    (tmp_path / "table.csv").write_text("\n".join(rows))
    options = {"labels": tmp_path / "table.csv", "label_separator": " " if " " in label else None}
    source = write_files(tmp_path / "source", files)
    imgpack.pack(source, tmp_path / "pack", split=(0.8, 0.2), group_by="patient", group_duplicates=True, **options)
    assert not set.intersection(*pictures(tmp_path / "pack")) and not set.intersection(*patients(tmp_path / "pack"))
    assert len(imgpack.open(tmp_path / "pack/val")) == 16


def test_a_new_sample_that_links_two_sides_gets_a_warning_and_moves_nothing(tmp_path):
    def write(files, rows):
        write_files(tmp_path / "source", files)
        (tmp_path / "table.csv").write_text("\n".join(["file,label,patient", *rows]))

    files, rows = versions([0, 1], [90], lambda number: "x"), ["x/0-90.jpg,a,ann", "x/1-90.jpg,a,bob"]
    arguments = {"source": tmp_path / "source", "destination": tmp_path / "pack", "labels": tmp_path / "table.csv"}
    write(files, rows)
    imgpack.pack(**arguments, split=(0.5, 0.5), group_by="patient", group_duplicates=True)
    before = pictures(tmp_path / "pack")
    write(versions([0], [50], lambda number: "x"), [*rows, "x/0-50.jpg,a,bob"])
    with pytest.warns(imgpack.ImgpackWarning, match="1 group already had samples in two splits"):
        imgpack.pack(**arguments, append=True)
    assert all(old <= new for old, new in zip(before, pictures(tmp_path / "pack"), strict=True))


def test_a_large_group_of_copies_is_named(tmp_path):
    source = write_files(tmp_path / "source", versions([1], range(60, 85)) | versions(range(2, 12)))
    with pytest.warns(imgpack.ImgpackWarning, match="25 of the 45 images are copies of 'usual/1-60.jpg'"):
        imgpack.pack(source, tmp_path / "pack", split=(0.8, 0.2), group_duplicates=True, dry_run=True)


@pytest.mark.parametrize("more", [[], ["--append"]])
def test_grouping_copies_needs_a_split(photos, tmp_path, more):
    printed = cli("pack", photos, tmp_path / "pack", "--group-duplicates", *more, status=2)
    assert "--group-duplicates keeps each group in one split. Give --split too." in printed
