"""Dataset, Sample, and the index and manifest behind them."""

from imgpack.dataset.dataset import Dataset, Sample

__all__ = ["Dataset", "Sample"]
