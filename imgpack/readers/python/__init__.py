"""Samples that a program gives to `imgpack.pack`. They are read once, into a temporary file."""
