"""What an index notes of each image, so that the loader can choose a crop before it reads one."""

import enum
from typing import NamedTuple

import numpy as np

from imgpack.images.orientation import UPRIGHT


class Decoder(enum.IntEnum):
    """What turns a sample's bytes into pixels. Indexes store these numbers."""

    PILLOW = 0
    JPEG = 1  # any libjpeg-turbo, DALI's and FFCV's included
    STORED_PNG = 2
    RAW = 3  # height x width x 3 bytes, with no header


class Facts(NamedTuple):
    width: int  # of the upright picture
    height: int
    orientation: int = UPRIGHT  # the EXIF rotation that the caller must still apply after decoding
    decoder: int = Decoder.PILLOW


FACTS = np.dtype([(name, np.int64) for name in Facts._fields])  # for many images
UNKNOWN_FACTS = Facts(512, 512)  # a placeholder for a bad image, whose error comes when it is decoded


def sizes_of(facts: np.ndarray) -> np.ndarray:
    return np.column_stack([facts["width"], facts["height"]])


def holds_pixels(decoder: np.ndarray) -> np.ndarray:
    """Whether the stored bytes are the pixels themselves."""
    return decoder >= Decoder.STORED_PNG
