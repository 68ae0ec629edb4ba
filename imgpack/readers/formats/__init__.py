"""Data files without a manifest: a scanner for each format, and what the scanners share."""
