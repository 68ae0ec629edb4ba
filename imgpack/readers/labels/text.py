"""Text files as editors and spreadsheets save them."""

import codecs
from pathlib import Path

from imgpack.errors import ImgpackError
from imgpack.options import PathLike


def read_text(path: PathLike) -> str:
    """UTF-8, or UTF-16 with its mark. Other bytes pass through as they do in file names, so that those match."""
    try:
        data = Path(path).read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16") if is_wide else data.decode("utf-8-sig", "surrogateescape")
    except (OSError, UnicodeError) as error:
        raise ImgpackError(f"{path}: {getattr(error, 'strerror', error)}. Check the path and the file.") from error
    if "\0" in text:
        raise ImgpackError(f"{path}: this is not UTF-8 text. Save it as CSV UTF-8.")
    return text
