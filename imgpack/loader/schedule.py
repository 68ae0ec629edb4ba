"""Deals an epoch's positions out to steps and ranks."""

from dataclasses import dataclass

import numpy as np

from imgpack.errors import OptionError


@dataclass(frozen=True)
class Schedule:
    """Positions `start` to `count`. Each step takes the next run of them and divides it among the ranks."""

    count: int
    batch_size: int
    world_size: int
    drop_last: bool = False
    pad: bool = False
    start: int = 0

    def __post_init__(self) -> None:
        if self.total < self.steps * self.world_size:
            raise OptionError(
                f"{self.count - self.start} samples cannot give {self.world_size} ranks the same number of batches of "
                f"1 to {self.batch_size}. Give pad=True, which marks the repeats in batch.valid, or drop_last=True."
            )

    @property
    def total(self) -> int:
        """How many positions are dealt out."""
        left = self.count - self.start
        if self.drop_last:
            return left - left % (self.batch_size * self.world_size)
        return left + -left % self.world_size if self.pad else left

    @property
    def steps(self) -> int:
        return -(-self.total // (self.batch_size * self.world_size))

    def boundary(self, step: int) -> int:
        """The first position of `step`. Steps are full, except to leave each later one a sample for every rank."""
        full = step * self.batch_size * self.world_size
        return self.start + min(full, self.total - (self.steps - step) * self.world_size)

    def positions(self, step: int, rank: int) -> np.ndarray:
        """Those from `count` on are padding."""
        low, size = self.boundary(step), self.boundary(step + 1) - self.boundary(step)
        return np.arange(low + size * rank // self.world_size, low + size * (rank + 1) // self.world_size)
