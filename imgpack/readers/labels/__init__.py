"""Label tables and class lists."""
