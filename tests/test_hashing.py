"""Saved states and pack layouts depend on these values."""

import numpy as np

from imgpack import hashing


def test_hashes_are_splitmix64s():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # for the seed 1234567
    assert hashing.hashes(1234567, np.arange(3)).tolist() == published
    assert hashing.uniform(1234567, np.arange(3)).tolist() == [(number >> 11) / 2**53 for number in published]


def test_derive_mixes_as_arrays_do():
    key, numbers = np.zeros(1, np.uint64), [0, -1, 2**64 + 5, np.int32(-7), np.uint64(2**63), 255]
    for count, number in enumerate(numbers, 1):
        key = hashing.mix((key + np.uint64(0x9E3779B97F4A7C15)) ^ np.uint64(int(number) % 2**64))
        assert hashing.derive(*numbers[:count]) == int(key[0])


def test_arguments_are_left_as_they_were():
    numbers = np.arange(5, dtype=np.uint64)
    hashing.mix(numbers), hashing.uniform(numbers, numbers)
    assert numbers.tolist() == list(range(5))
