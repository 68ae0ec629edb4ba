"""Text files as editors and spreadsheets save them."""

import codecs
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator

import webencodings
from fsspec.implementations.local import LocalFileSystem

from imgpack.errors import ImgpackError, listed
from imgpack.options import PathLike
from imgpack.readers.folders.names import is_hidden
from imgpack.signatures import TELLING_BYTES, refusal, unread_format

_MOST_INFLATED = 1 << 30
_LINE = re.compile(r".*\n|.+")
_GZIP = b"\x1f\x8b"
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zip)$", re.IGNORECASE)
_UNREADABLE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def uncompressed_name(path: PathLike) -> str:
    return _COMPRESSED.sub("", os.fspath(path))


def decoded_text(data: bytes, encoding: str | None) -> str:
    """In the encoding that its byte order mark names, or else in `encoding`, or else in UTF-8."""
    text, _ = webencodings.decode(data, webencodings.Encoding("", codecs.lookup(encoding or "utf-8")), "strict")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def text_start(data: bytes, encoding: str | None) -> str:
    """Decodes a file's first bytes, to tell its kind. They may end within a character, or be no text at all."""
    text, _ = webencodings.decode(data, webencodings.Encoding("", codecs.lookup(encoding or "utf-8")), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_start(path: str, size: int, encoding: str | None) -> str:
    """As `text_start`, from a file that may be compressed. It is empty if the file cannot be read."""
    compression = "infer" if uncompressed_name(path) != path else None
    try:
        with LocalFileSystem().open(path, compression=compression) as file:
            return text_start(file.read(size), encoding)
    except (*_UNREADABLE, IndexError):  # an empty zip has no first member
        return ""


def read_text(path: PathLike, encoding: str | None) -> str:
    try:
        text = decoded_text(_read_bytes(os.fspath(path)), encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _not_text(f"{path}, line {line}", encoding, "cp1252 for Western Windows") from error
    if "\0" in text:
        raise _not_text(path, encoding, "utf-16-le")
    return text


def lines_of(text: str, start: int = 0) -> Iterator[str]:
    """Yields the lines with their line ends, without copying the whole text."""
    return (match[0] for match in _LINE.finditer(text, start))


def _read_bytes(path: str) -> bytes:
    is_compressed = uncompressed_name(path) != path
    try:
        if path.lower().endswith(".zip"):
            _check_holds_one_file(path)
        with LocalFileSystem().open(path, compression="infer" if is_compressed else None) as file:
            data = file.read(_MOST_INFLATED + 1 if is_compressed else -1)
    except _UNREADABLE as error:
        cause = getattr(error, "strerror", None) or error
        raise ImgpackError(f"{path}: {cause}. Check the path and the file.") from error
    if data.startswith(_GZIP):
        raise ImgpackError(f"{path}: it is compressed. End its name in .gz, or decompress it.")
    if is_compressed and len(data) > _MOST_INFLATED:
        raise ImgpackError(f"{path}: it inflates to over the limit of 1 GiB. Decompress it first.")
    signature = unread_format(data[:TELLING_BYTES], uncompressed_name(path))
    if signature and (not signature.start or _is_binary_or_markup(data[:TELLING_BYTES])):
        raise ImgpackError(f"{path}: {refusal(signature)} A table may be CSV, JSON or Parquet.")
    return data


def _check_holds_one_file(path: str) -> None:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if len(names) < 1 or [name for name in names if not is_hidden(name)] != names[:1]:
        cause = f"it holds {listed(names, 5) or 'nothing'}, not one table"
        raise ImgpackError(f"{path}: {cause}. Unpack it, and give the table.")


def _is_binary_or_markup(head: bytes) -> bool:
    """A table may well start with the word that some format does, or with a class such as <unk>."""
    return re.search(rb"[\0\x80\x93]|^version https|<(!doctype|html|\?xml)", head, re.IGNORECASE) is not None


def _not_text(where: object, encoding: str | None, likely: str) -> ImgpackError:
    remedy = f"Name its encoding with --encoding, such as {likely}; or save it as CSV UTF-8."
    return ImgpackError(f"{where}: this is not {encoding or 'UTF-8'} text. {remedy}")
