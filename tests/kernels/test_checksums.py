import numpy as np
from crc32c import crc32c

from imgpack.kernels.checksums import all_match
from imgpack.kernels.ragged import Ragged
from imgpack.kernels.ranges import fixed


def test_checksums_of_every_length_are_those_that_packing_notes():
    items = list(map(np.random.default_rng(0).bytes, [*range(70), 255, 256, 257, 4095, 300_001]))
    chunk, rows = Ragged.of(items), np.arange(len(items))
    sums = np.array(list(map(crc32c, items)), np.uint32)
    assert all_match(chunk, fixed(sums, np.uint32), rows)
    assert not any(all_match(chunk, fixed(sums ^ (rows == row), np.uint32), rows) for row in rows)
    assert not all_match(chunk, fixed(sums[:-1], np.uint32), rows)
    assert not all_match(chunk._replace(ends=chunk.ends + 1), fixed(sums, np.uint32), rows)
