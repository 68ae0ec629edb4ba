"""Version 3: the index of remote shards, and the states of streams."""

import json
from pathlib import Path

import numpy as np
import pytest

import imgpack
from imgpack.dataset import view_of
from tests.golden import write_version_3 as written
from tests.support import contents

GOLDEN = Path(__file__).with_name("v3")
EXPECTED = json.loads((GOLDEN / "expected.json").read_bytes())


@pytest.fixture(autouse=True)
def _served():
    written.serve(GOLDEN / "shards")


def test_the_index_gives_the_samples_and_their_seek_records():
    indexed, local = imgpack.open(written.URL, index_dir=GOLDEN / "index"), imgpack.open(GOLDEN / "shards")
    assert contents(indexed) == contents(local) and len(indexed) == 20
    assert all(map(len, view_of(indexed).source.seek_records(np.arange(20))))
    for ours, theirs in zip(written.loader(indexed, 0, 1), written.loader(local, 0, 1), strict=True):
        assert np.array_equal(ours.images, theirs.images)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_a_streams_state_resumes_with_the_same_samples(name):
    dataset, options = written.streams(GOLDEN)[name]
    assert written.rest_of(dataset, EXPECTED[name]["state"], **options) == EXPECTED[name]["rest"]
