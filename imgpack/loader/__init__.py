"""Epoch order, prefetching and Batch."""
