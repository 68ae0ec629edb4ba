"""Recognises files that imgpack does not read, so that an error can say what each is and what to do."""

import contextlib
import re
import zlib
from typing import NamedTuple

TELLING_BYTES = 512  # of a file's start
_GZIP = 16 + zlib.MAX_WBITS


class Signature(NamedTuple):
    start: bytes | None  # a pattern for its first bytes
    name: str | None  # a pattern for the end of its name, used if no first bytes match
    what: str  # the format's name, or a whole clause that starts with "it"
    way: str  # the remedy
    is_picture: bool = False  # one sample to a file


_EXPORT = "Save its images as files, a folder for each class"
_ARRAYS = "Save its images as files or as a uint8 array in HDF5, and its labels as CSV"
_CONVERT = "Convert it to PNG"
_NATIVE = "Give --pixels native to read it"
_NUMPY = "load it with numpy.load, and give its pictures to imgpack.pack"
_SIGNATURES = (
    Signature(rb"version https://git-lfs", None, "it is a Git LFS pointer, not the data", "Run `git lfs pull`"),
    Signature(rb"(<\?xml.*)?<svg", None, "an SVG drawing", _CONVERT, True),
    Signature(
        rb"(\xef\xbb\xbf)?\s*<[!?A-Za-z]", None, "it holds HTML or XML (a failed download?)", "Download it again"
    ),
    Signature(rb".{128}DICM", r"\.(dcm|dicom)", "it is DICOM, which is not 8-bit RGB", _NATIVE, True),
    Signature(rb".{344}n[+i]1\0", r"\.nii(\.gz)?", "a NIfTI volume", "Save its slices as PNG, with nibabel", True),
    Signature(rb"\x76\x2f\x31\x01", None, "OpenEXR", _CONVERT, True),
    Signature(rb"SIMPLE  =", None, "FITS", f"{_CONVERT}, with astropy", True),
    Signature(
        rb"\x89PNG.{8}CgBI",
        None,
        "Apple's own kind of PNG (CgBI), from an iOS app",
        f"{_CONVERT}, with pngdefry or `xcrun pngcrush -revert-iphone-optimizations`",
        True,
    ),
    Signature(rb"8BPS", None, "a Photoshop file", _CONVERT, True),
    Signature(rb"\xff\x0a|\0\0\0\x0cJXL ", None, "JPEG XL", f"{_CONVERT}, with djxl", True),
    Signature(None, r"\.(cr[23]|nef|arw|dng|raf|orf|rw2)", "a camera's raw file", f"{_CONVERT}, with rawpy", True),
    Signature(rb"....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3", None, "a video", "Save its frames as files, with ffmpeg"),
    Signature(rb"%PDF-", None, "a PDF", "Save its pages as images, with pdftoppm"),
    Signature(rb"\x93NUMPY", r"\.npy", "it is a NumPy array file", f"If it is one picture: {_NATIVE}. Else {_NUMPY}"),
    Signature(None, r"\.npz", "a NumPy archive (.npz)", _NUMPY.capitalize()),
    Signature(rb"MATLAB \d", None, "a MATLAB .mat file", f"Load it with scipy.io.loadmat. {_ARRAYS}"),
    Signature(rb"\0\0\x08[\x01-\x04]", None, "an IDX file, as MNIST has", f"Load it with torchvision. {_EXPORT}"),
    Signature(
        None,
        r"(^|/)(\w+_batch(_\d)?|train|test)\.bin",
        "raw binary records, as CIFAR has",
        f"Load them with numpy.fromfile. {_EXPORT}",
    ),
    Signature(None, r"\.array_record[-\w]*", "an ArrayRecord file", "Write its records as TFRecord"),
    Signature(
        rb"ARROW1|\xff{4}...\0",
        None,
        "it is an Arrow file, and only the data folders of `save_to_disk` are read",
        "Save it as Parquet",
    ),
    Signature(
        rb"\x80[\x02-\x05]",
        r"\.(pkl|pickle|pth?)",
        "a pickle, as torch.save and CIFAR's batches are, which can run code",
        f"Load it yourself if you trust it. {_EXPORT}",
    ),
    Signature(None, r"\.(xls[xmb]?|ods|numbers)", "a spreadsheet", "Save the sheet as CSV"),
    Signature(rb"\x28\xb5\x2f\xfd", None, "compressed with Zstandard", "Decompress it first"),
    Signature(rb"Rar!", None, "a RAR archive", "Unpack it first"),
    Signature(rb"7z\xbc\xaf", None, "a 7-Zip archive", "Unpack it first"),
)


def unread_format(head: bytes, name: str = "") -> Signature | None:
    """What a file is, by its first TELLING_BYTES or else by its name."""
    with contextlib.suppress(zlib.error):
        head = zlib.decompressobj(_GZIP).decompress(head, TELLING_BYTES)
    by_start = (each for each in _SIGNATURES if each.start and re.match(each.start, head, re.DOTALL))
    by_name = (each for each in _SIGNATURES if each.name and re.search(f"{each.name}$", name, re.IGNORECASE))
    return next(by_start, None) or next(by_name, None)


def refusal(signature: Signature) -> str:
    cause = (
        signature.what if signature.what.startswith("it ") else f"it is {signature.what}, which imgpack does not read"
    )
    return f"{cause}. {signature.way}."
