"""The kernel that reads outlines gives what Python's own reading does, or leaves the blob to it."""

import json

import msgspec
import numpy as np
import pytest
from pycocotools import mask as coco

from imgpack.errors import ImageError
from imgpack.fields.outline_checks import checked_outlines
from imgpack.fields.outline_table import parse_outlines, read_outlines
from imgpack.kernels.ragged import Ragged

WIDTH, HEIGHT = 53, 41


def random_outline(rng):
    if rng.random() < 0.7:
        polygons = [rng.uniform(-9, 60, 2 * rng.integers(9)) for _ in range(rng.integers(3))]
        decimals = rng.choice([0, 2, 13, 30])
        return [(each.round(decimals) if decimals else each.astype(int)).tolist() for each in polygons]
    mask = rng.random((HEIGHT, WIDTH)) < rng.choice([0, 0.01, 0.03])
    counts = coco.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    if rng.random() < 0.5:
        return {"size": [HEIGHT, WIDTH], "counts": counts}
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return {"counts": np.diff([0, *changes, mask.size]).tolist(), "size": [HEIGHT, WIDTH]}


def random_blobs(rng, count):
    return [msgspec.json.encode([random_outline(rng) for _ in range(rng.integers(4))]) for _ in range(count)]


def listed(table, picture):
    def of_object(at):
        polygons = range(*table.first_polygons[at : at + 2])
        points = [table.points[slice(*table.first_points[each : each + 2])].ravel().tolist() for each in polygons]
        return points + table.runs[slice(*table.first_runs[at : at + 2])].tolist()

    return [of_object(at) for at in range(*table.first_objects[picture : picture + 2])]


def assert_read_as_python_does(blobs):
    table, errors = parse_outlines(Ragged.of(blobs), np.full((len(blobs), 2), (WIDTH, HEIGHT)))
    for place, blob in enumerate(blobs):
        try:
            outlines = checked_outlines(blob, (WIDTH, HEIGHT))
        except ImageError as error:
            assert str(errors[place]) == str(error) and listed(table, place) == []
            continue
        expected = [[p for p in each if len(p) >= 6] if isinstance(each, list) else each.tolist() for each in outlines]
        assert place not in errors and listed(table, place) == expected, blob
    return errors


def test_the_kernel_takes_what_imgpack_writes_to_the_last_bit():
    blobs = random_blobs(np.random.default_rng(0), 500)
    assert any(b"\\\\" in blob for blob in blobs)
    assert not read_outlines(Ragged.of(blobs), np.full((len(blobs), 2), (WIDTH, HEIGHT)))[-1].any()
    assert not assert_read_as_python_does(blobs)


@pytest.mark.parametrize(
    "odd",
    [
        json.dumps([[[1, 2, 3, 4, 5, 6]]]),
        "[[[1e-7,2,3,4,5,6]]]",
        "[[[0.1234567890123456789012345,2,3,4,5,6]]]",
        "[[[-900000,2,900000,4,5,30]]]",
        "[[[-900000,2,900000,4]]]",
        "[[[1048576,2,1048576,4,1048576,6]]]",
        "[[[01,2,3,4,5,6]]]",
        "[[[1.,2,3,4,5,6]]]",
        "[[[1,2,3,4,5,6,]]]",
        "[[[1,2,3,4,5]]]",
        '[{"size":[41,53],"size":[41,53]}]',
        '[{"counts":[2000],"counts":[173]}]',
        '[{"size":[41,53],"counts":[2173],"area":0}]',
        "[][]",
        "",
    ],
)
def test_an_odd_blob_does_not_disturb_its_neighbours(odd):
    first, last = random_blobs(np.random.default_rng(1), 2)
    assert_read_as_python_does([first, odd.encode(), last])


@pytest.mark.slow
def test_damaged_json_is_read_as_python_reads_it():
    rng = np.random.default_rng(2)
    blobs = [bytearray(blob) for blob in random_blobs(rng, 3000)]
    for blob in blobs:
        at = rng.integers(len(blob))
        blob[at : at + rng.integers(3)] = bytes(rng.choice(list(b'[]{},"\\-.09e o'), rng.integers(2)).tolist())
    assert 1000 < len(assert_read_as_python_does(blobs)) < 2800
