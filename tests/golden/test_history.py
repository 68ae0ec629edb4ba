"""Packs that hold their history still open, and it still counts. Do not edit these to pass."""

import json
import shutil
from pathlib import Path

import pytest

import imgpack
from tests.golden import write_history as history
from tests.golden.write_version_2 import samples
from tests.support import cli, shapes

GOLDEN = Path(__file__).with_name("history")
EXPECTED = json.loads((GOLDEN / "expected.json").read_bytes())


def check_whole(pack):
    dataset = imgpack.open(pack)
    assert samples(dataset) == EXPECTED["samples"]
    assert history.original_sizes(dataset) == EXPECTED["original_sizes"]
    assert "are sound" in cli("verify", pack)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pack", "converted"])
def test_it_is_whole_and_its_index_and_manifest_can_be_rebuilt(name, tmp_path):
    pack = shutil.copytree(GOLDEN / name, tmp_path / "pack")
    check_whole(pack)
    (pack / "index-00000.arrow").unlink()
    (pack / "imgpack.json").unlink()
    cli("index", pack)
    check_whole(pack)


def test_its_last_class_map_is_not_applied_again():
    with pytest.warns(imgpack.ImgpackWarning, match="not applied again"):
        assert samples(imgpack.open(GOLDEN / "pack", class_map=history.WHEN_EDITED)) == EXPECTED["samples"]


def test_a_dropped_class_does_not_come_back_to_the_converted_pack(tmp_path):
    pack = shutil.copytree(GOLDEN / "converted", tmp_path / "pack")
    options = shapes.write(tmp_path / "source", 4)
    with pytest.raises(imgpack.ImgpackError, match="dropped its class 'red'"):
        imgpack.pack(tmp_path / "source/images", pack, append=True, **options)
