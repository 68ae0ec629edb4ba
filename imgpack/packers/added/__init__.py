"""Adds fields and columns to a pack, and removes them, without touching a shard."""
