"""Version 3: packs with arrays, and with fields that were added or hidden."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import imgpack
from imgpack.options import FORMATS
from tests.golden import write_arrays as written
from tests.support import cli

GOLDEN = Path(__file__).with_name("v3") / "arrays"


def _check(pack):
    dataset = imgpack.open(pack)
    assert [(sample.key, sample.label) for sample in dataset] == [("0.jpg", 0), ("1.jpg", 1), ("2.jpg", 0)]
    for number, sample in enumerate(dataset):
        expected = written.in_shards(number)
        if pack.name == "webdataset":
            expected |= written.added(number)
            del expected["scores"]
            assert sample.extras == {"stars": 5 - 2 * number}
        assert sample.fields.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_array_equal(sample.fields[name], values, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_a_pack_gives_its_arrays_and_can_be_rebuilt(name, tmp_path):
    _check(GOLDEN / name)
    pack = Path(shutil.copytree(GOLDEN / name, tmp_path / name))
    cli("verify", pack)
    next(pack.glob("index-*.arrow")).unlink()
    cli("index", pack)
    _check(pack)
