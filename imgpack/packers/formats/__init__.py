"""A module for each format, which only encodes one shard."""
