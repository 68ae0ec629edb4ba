"""Byte layouts that a packer and a reader share. Parsers raise ValueError on anything malformed."""
