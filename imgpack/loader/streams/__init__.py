"""A stream's epochs: which samples each rank takes in which order, and how they reach its batches."""
