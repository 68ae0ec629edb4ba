"""Trees of image files: on a disk, in an archive or behind a URL."""
