"""Measures which format and loader pay on this machine. docs/comparison.md has the method.

The names in `__all__` are the public surface. The rest may change.
"""

from imgpack.bench.api import report, run
from imgpack.bench.job import Job

__all__ = ["Job", "report", "run"]
