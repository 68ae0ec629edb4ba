"""A saved state: the small JSON that says how far training has come. Whatever deals out epochs writes the same."""

import contextlib
import operator
from collections.abc import Mapping
from typing import Any

from imgpack.errors import ImgpackError
from imgpack.loader.schedule import Leg, Progress

# The versions of a state. All other loaders write version 1.
WITH_BUCKETS = 2
OF_A_STREAM = 3


def write_state(fingerprint: str, seed: int, progress: Progress, checksum: int | None) -> dict[str, Any]:
    """`checksum` is that of the epoch's order, which matters only once the epoch has begun."""
    where = {"seed": seed, "epoch": progress.epoch, "position": progress.position}
    return {"version": 1, "dataset": fingerprint, **where, "order": checksum if progress.position else None}


def read_state(state: Mapping[str, Any], fingerprint: str, path: str) -> tuple[int, Progress]:
    """Returns the state's seed and progress. Raises unless the state is from the dataset with this fingerprint."""
    fields = state if hasattr(state, "get") else {}
    version, seed, epoch, position = (fields.get(name, -1) for name in ("version", "seed", "epoch", "position"))
    if isinstance(version, int) and version > OF_A_STREAM:
        raise ImgpackError(f"The loader state has version {version}, newer than this imgpack. Upgrade imgpack.")
    if not all(isinstance(number, int) and number >= 0 for number in (version, seed, epoch, position)):
        raise ImgpackError("This is not a loader state. Give what Loader.state_dict() returned.")
    if state.get("dataset") != fingerprint:
        cause = "the loader state is from a dataset with other samples or labels"
        raise ImgpackError(f"{path}: {cause}. Open that one, or start a new epoch with set_epoch.")
    return seed, Progress(epoch, position, tuple(state.get("buckets") or ()), _legs(state, position))


def _legs(state: Mapping[str, Any], position: int) -> tuple[Leg, ...]:
    if state["version"] != OF_A_STREAM:
        return ()
    with contextlib.suppress(KeyError, TypeError):
        legs = tuple(Leg(*map(operator.index, leg)) for leg in state["legs"])
        if all(min(leg) > 0 for leg in legs) and sum(ranks * done for ranks, done in legs) == position:
            return legs
    raise ImgpackError("The loader state is damaged. Give what Loader.state_dict() returned.")
