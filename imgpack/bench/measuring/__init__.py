"""Plans the cases and times them, each in a process of its own."""
