"""Kernels that parse a JPEG, index it, and decode or cut out a part of it."""
