"""Sniffing, decoding, resizing and the seek index. The names here need no kernels, and so no Numba."""

from imgpack.images.decode import Buffer, as_array, decode_image, enable_heif, extension, not_an_image, opened
from imgpack.images.facts import FACTS, UNKNOWN_FACTS, Decoder, Facts, holds_pixels, sizes_of
from imgpack.images.orientation import MIRRORED, UPRIGHT, Frame, swaps_sides, turn, upright_size
from imgpack.images.rasters import frame_of
