"""Byte ranges of files."""

from imgpack.storage.files import Files, file_checksum

__all__ = ["Files", "file_checksum"]
