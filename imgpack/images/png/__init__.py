"""PNG: ways around Pillow's habits, and our own faster reading of the usual kinds."""

from imgpack.images.png.by_pillow import all_16_bits, bit_depth, has_16_bits, is_grey_with_alpha, without_notes
