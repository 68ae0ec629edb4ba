"""The `dali` back end."""
