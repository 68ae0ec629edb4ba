"""Sniffing, decoding, resizing and the seek index."""
