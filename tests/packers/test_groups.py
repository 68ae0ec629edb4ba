"""`--split` with `--group-by`, and identical files on both sides."""

import shutil
import warnings

import numpy as np
import pytest

import imgpack
from tests.support import cli, write_files


def write_patients(root, count):
    keys = [f"{patient}-{scan}.jpg" for patient in range(count) for scan in range(1 + patient % 4)]
    write_files(root / "scans", dict.fromkeys(keys))
    rows = (f"{key},{'sick' if int(key.split('-')[0]) % 5 == 0 else 'well'},p{key.split('-')[0]}" for key in keys)
    (root / "table.csv").write_text("\n".join(["file,label,patient", *rows]))
    return root / "scans", root / "pack", "--labels", root / "table.csv"


def patients(pack):
    return [{sample.extras["patient"] for sample in imgpack.open(pack / side)} for side in ("train", "val")]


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
    with pytest.warns(imgpack.ImgpackWarning, match="identical images on both sides.*1 file of val.*copy"):
        imgpack.pack(source, tmp_path / "pack", split="0.5,0.5", short_side=64)
