"""Sniffing, decoding, resizing and the seek index. The names here need no kernels, and so no Numba."""

from imgpack.images.decode import Buffer, as_array, decode_image, enable_heif, extension, not_an_image, opened
from imgpack.images.facts import FACTS, UNKNOWN_FACTS, Decoder, Facts, holds_pixels, sizes_of
from imgpack.images.orientation import MIRRORED, UPRIGHT, turn, upright_size
