"""Writes and edits packs. `api.py` is the place to start, and `formats/` has a writer for each format."""
