"""A pydicom plug-in that decodes every kind of JPEG with imagecodecs.

pydicom looks up `DECODER_DEPENDENCIES`, `is_available` and `decode_frame` by name.
"""

import threading
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder

from imgpack.errors import require

_NAME = "imgpack"
_JPEG_2000 = [uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K]
_SYNTAXES = [*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *_JPEG_2000]
DECODER_DEPENDENCIES = dict.fromkeys(_SYNTAXES, ("imagecodecs",))
_lock = threading.Lock()


def plugin_for(syntax: str) -> str:
    """Registers the plug-in for a transfer syntax and returns its name. Returns "" if the syntax is not a JPEG."""
    if syntax not in _SYNTAXES:
        return ""
    require("imagecodecs", "dicom", "Reading compressed DICOM")
    with _lock:
        if _NAME not in (decoder := get_decoder(syntax)).available_plugins:
            decoder.add_plugin(_NAME, (__name__, "decode_frame"))
    return _NAME


def is_available(syntax: str) -> bool:
    return True


def decode_frame(data: bytes, runner: Any) -> bytearray:
    import imagecodecs

    if runner.transfer_syntax in _JPEG_2000:
        pixels = imagecodecs.jpeg2k_decode(data)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(data)
    else:
        # pydicom converts the colours itself. Equal input and output spaces stop the decoder from doing it too.
        spaces = {"colorspace": "RGB", "outcolorspace": "RGB"} if runner.samples_per_pixel == 3 else {}
        pixels = imagecodecs.jpeg8_decode(data, **spaces)  # type: ignore[arg-type]
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
    return bytearray(np.ascontiguousarray(pixels).data)
