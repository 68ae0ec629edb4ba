"""Shards that are read where they lie, in a bucket or on a server: streamed, or by range through a saved index."""
