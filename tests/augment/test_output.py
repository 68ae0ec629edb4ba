import numpy as np
import pytest

from imgpack import augment as A
from imgpack.augment.cpu.output import Output


@pytest.mark.parametrize("offset", range(9))
def test_floats_are_the_plain_formulas_to_the_last_bit_at_any_alignment(offset):
    rng = np.random.default_rng(offset)
    images, (mean, std) = rng.integers(0, 256, (2, 3, 67, 65), np.uint8), rng.random((2, 3, 1, 1), np.float32)
    memory = np.full(images.size + 16, np.nan, np.float32)
    rows = memory[offset : offset + images.size].reshape(2, -1)
    Output(A.Recipe([A.Normalize(mean.ravel().tolist(), std.ravel().tolist())]), "float32").write(images, rows)
    assert np.array_equal(rows.reshape(images.shape), (images / np.float32(255) - mean) / std)
    assert np.isnan(memory).sum() == 16
