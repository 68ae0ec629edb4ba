"""Reads a DICOM image through pydicom, in its modality's units, such as Hounsfield units for CT."""

import io
from typing import Any

import numpy as np

from imgpack.errors import ImageError, require, warn
from imgpack.images.decode import Buffer, decoding
from imgpack.images.rasters.base import Raster, WholeRaster, as_planes, check_values

_PALETTE = "PALETTE COLOR"
_WHITE_IS_LEAST = "MONOCHROME1"
_PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")


def dicom_raster(data: Buffer, max_pixels: int) -> Raster:
    pydicom = require("pydicom", "dicom", "Reading DICOM")
    with decoding():
        dataset = pydicom.dcmread(io.BytesIO(data))
        if not any(name in dataset for name in _PIXEL_DATA):
            raise ImageError("it is a DICOM file that holds no picture")
        if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
            raise ImageError(f"it is a DICOM file of {frames} frames, a film or a volume. Save each frame as a file")
        size = int(dataset.Columns), int(dataset.Rows)
        count = 3 if dataset.PhotometricInterpretation == _PALETTE else int(dataset.SamplesPerPixel)
    check_values(size, count, max_pixels)
    if dataset.PhotometricInterpretation == _WHITE_IS_LEAST:
        warn("DICOM files of the kind MONOCHROME1 are inverted, so that higher values are brighter as in the others.")
    return WholeRaster(size, count, lambda: _planes(dataset))


def _planes(dataset: Any) -> np.ndarray:
    from pydicom import pixels

    from imgpack.images.rasters.dicom_codecs import plugin_for

    with decoding():
        stored = pixels.pixel_array(dataset, decoding_plugin=plugin_for(dataset.file_meta.TransferSyntaxUID))
        if dataset.PhotometricInterpretation == _PALETTE:
            return as_planes(pixels.apply_color_lut(stored, dataset)[..., :3])
        if stored.ndim == 3:
            return as_planes(stored)
        rescaling = _rescaling_of(dataset)
        values = pixels.apply_modality_lut(stored, rescaling)
        if dataset.PhotometricInterpretation == _WHITE_IS_LEAST:
            values = pixels.apply_modality_lut(_stored_range(dataset, stored), rescaling).sum(dtype=float) - values
        return as_planes(_narrowed(values, stored.dtype))


def _rescaling_of(dataset: Any) -> Any:
    """Finds the element that holds the rescale slope and intercept. Enhanced CT and MR use a functional group."""
    for name in _GROUPS:
        for group in dataset.get(name, ()):
            for rescaling in group.get("PixelValueTransformationSequence", ()):
                return rescaling
    return dataset


def _stored_range(dataset: Any, stored: np.ndarray) -> np.ndarray:
    """Returns the least and greatest value that the stored bits can hold. For floats, returns the image's own range."""
    if stored.dtype.kind == "f":
        return np.array([stored.min(), stored.max()])
    ends = np.array([0, 2**dataset.BitsStored - 1])
    return ends - 2 ** (dataset.BitsStored - 1) if dataset.PixelRepresentation else ends


def _narrowed(values: np.ndarray, stored_type: np.dtype) -> np.ndarray:
    """Shrinks the float64 that pydicom rescales to. Whole numbers, such as Hounsfield units, usually fit 16 bits."""
    if values.dtype != np.float64 or stored_type == np.float64:
        return values
    for dtype in (stored_type, np.int16):
        with np.errstate(invalid="ignore"):
            if np.array_equal(narrow := values.astype(dtype), values):
                return narrow
    return values.astype(np.float32)
