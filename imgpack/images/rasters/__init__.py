"""A raster is an image of any size, bit depth and number of bands, from which any region can be read."""

from imgpack.images.rasters.bands import RGB, Bands
from imgpack.images.rasters.base import LARGE, CutRaster, MappedRaster, Raster, Region, WholeRaster
from imgpack.images.rasters.opening import (
    LEAST_PARTED_BYTES,
    Opener,
    frame_of,
    frame_of_file,
    has_parts,
    large_numbers,
    large_rgb,
    native_pixels,
    native_raster,
    rgb_raster,
)
from imgpack.images.rasters.writing import as_tiff
