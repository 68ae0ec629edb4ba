"""Version 3: packs of native pixels, a TIFF's seek record, and a mask in strips."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import imgpack
from imgpack import augment as A
from imgpack.dataset import view_of
from imgpack.options import FORMATS
from tests.golden import write_native as written
from tests.support import cli

GOLDEN = Path(__file__).with_name("v3") / "native"


@pytest.mark.parametrize("name", FORMATS)
def test_a_pack_gives_its_own_values_even_without_its_manifest(name, tmp_path):
    rebuilt = Path(shutil.copytree(GOLDEN / name, tmp_path / name))
    (rebuilt / "imgpack.json").unlink()
    cli("index", rebuilt)
    for dataset in map(imgpack.open, (GOLDEN / name, rebuilt)):
        assert len(dataset) == 2 and view_of(dataset).bands.nodata == 100
        for number, sample in enumerate(dataset):
            np.testing.assert_array_equal(sample.decode(), written.small(number), strict=True)


def test_a_large_picture_and_its_mask_are_read_in_parts():
    pixels, mask = written.large()
    dataset = imgpack.open(GOLDEN / "large", max_pixels=600 * 600)
    assert view_of(dataset).values("seek_size").all()
    (batch,) = imgpack.Loader(dataset, 1, A.Recipe([A.CenterCrop(100)]), output="numpy")
    assert np.array_equal(batch.images[0, 0], pixels[974:1074, 974:1074, 0])
    assert np.array_equal(batch.fields["mask"][0], mask[974:1074, 974:1074])
