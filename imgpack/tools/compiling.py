"""Compiles every kernel, so that no later run has to."""

import importlib
import os

from imgpack.kernels.ahead import compile_all
from imgpack.kernels.jit import Kernel
from imgpack.kernels.reading import advise_files, advise_ranges
from imgpack.storage.chunks import CAN_ADVISE

# The slowest first.
_MODULES = """
    images.placing images.jpeg.cut images.jpeg.seek images.jpeg.coefficients images.jpeg.header images.resize.filters
    images.png.picture images.png.rows augment.cpu.colour augment.cpu.spatial augment.cpu.output
    augment.cpu.warp augment.cpu.blurring augment.noise fields.nearest fields.png_masks fields.drawing
    fields.outline_table images.png.chunks
    images.placements fields.following fields.refitting augment.erasing
    duplicates.search images.rasters.resampling images.headers kernels.reading kernels.checksums
"""


def all_kernels() -> list[Kernel]:
    modules = [importlib.import_module(f"imgpack.{name}") for name in _MODULES.split()]
    found = [each for module in modules for each in vars(module).values() if isinstance(each, Kernel)]
    return [each for each in dict.fromkeys(found) if CAN_ADVISE or each not in (advise_files, advise_ranges)]


def compile_everything() -> str:
    """Compiles all kernels, and returns a phrase for `doctor` that says where they are cached."""
    kernels = all_kernels()
    compile_all(kernels)
    folders = {str(kernel.disk.folder) for kernel in kernels if kernel.disk and not kernel.missing}
    if any(kernel.missing or not kernel.disk for kernel in kernels):
        return "but they cannot be kept. Set NUMBA_CACHE_DIR to a writable folder"
    return f"kept under {os.path.commonpath(list(folders))}"
