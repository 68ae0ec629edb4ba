"""How a loader declines a case."""


class Unsupported(Exception):
    """This loader cannot do what the case asks, which its row then says."""
