"""The pack driver, then one file per format."""

from imgpack.packers.api import pack

__all__ = ["pack"]
