"""What Lightning asks of a loader's `sampler`. Neither Lightning nor torch is imported for it."""

import inspect
import sys
import traceback
from collections.abc import Callable

_TRAINERS = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")


class EpochSetter:
    """Stands in for a DataLoader's sampler, on which trainers call `set_epoch`."""

    def __init__(self, set_epoch: Callable[[int], None]) -> None:
        self.set_epoch = set_epoch


def is_overfitting() -> bool:
    """Whether a Trainer with `overfit_batches` is calling, which wants the same samples in every epoch.

    Lightning arranges that by rebuilding a DataLoader, and tells other loaders nothing. So this searches the stack.
    """
    return any(getattr(trainer, "overfit_batches", 0) > 0 for trainer in calling_trainers())


def calling_trainers() -> list[object]:
    """The Lightning Trainers that are on the stack."""
    if not any(name in sys.modules for name in _TRAINERS):
        return []
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return [frame.f_locals.get("self") for frame in frames if frame.f_globals.get("__name__") in _TRAINERS]


def sampler_for(set_epoch: Callable[[int], None]) -> EpochSetter:
    """When it overfits, Lightning leaves alone only a loader whose sampler is a SequentialSampler."""
    if not is_overfitting():
        return EpochSetter(set_epoch)
    sequential = sys.modules["torch.utils.data"].SequentialSampler
    return type("SequentialEpochSetter", (EpochSetter, sequential), {})(set_epoch)
