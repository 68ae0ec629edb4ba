"""Antialiased resizing, as Pillow does it."""
