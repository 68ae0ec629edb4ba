"""Byte layouts that a packer and a reader share. Parsers raise ValueError on anything malformed."""

from collections.abc import Callable

Read = Callable[[int, int], bytes]  # a file's bytes, by offset and size


class UnreadFeature(ValueError):
    """The file may well be sound, but uses a feature of its format that is not read."""
