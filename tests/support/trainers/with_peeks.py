"""Two ranks go through plans of passes, each with a new loader, and note their warnings and their last pass."""

import itertools
import sys
import warnings

import torch.distributed as dist

import imgpack
from tests.support.trainers import note

ALL, PEEK = None, 1
# For each rank: the batches that each pass takes, or a call that it makes.
DRIFTING = {
    "a peek": ([PEEK, ALL, ALL], [ALL, ALL]),
    "a peek on the last rank": ([ALL, ALL], [PEEK, ALL, ALL]),
    "two peeks": ([PEEK, PEEK, ALL, ALL], [ALL, ALL]),
    "one peek more": ([PEEK, PEEK, ALL, ALL], [PEEK, ALL, ALL]),
    "a longer look": ([3, ALL, ALL], [ALL, ALL]),
    "a peek between epochs": ([ALL, PEEK, ALL, ALL], [ALL, ALL, ALL]),
    "a peek before fixed steps": ([PEEK, 4, 4], [4, 4]),
    "a kept iterator": (["keep", ALL, ALL], [ALL, ALL]),
}
TOGETHER = {
    "all peek": ([PEEK, ALL], [PEEK, ALL]),
    "whole epochs with the same seed": ([ALL, ALL], [ALL, ALL]),
    "one step an epoch": ([1, 1, 1, ALL], [1, 1, 1, ALL]),
    "fixed steps": ([4, 4, ALL], [4, 4, ALL]),
    "all leave at different steps": ([1, ALL, 4, ALL], [4, ALL, 4, ALL]),
    "an epoch is run again": ([PEEK, ALL, "set", ALL], [PEEK, ALL, "set", ALL]),
    "set_epoch after a peek": ([PEEK, "set", ALL], ["set", ALL]),
    "set_epoch before a peek": (["set", PEEK, ALL], ["set", ALL]),
    "the sampler is told after a peek": ([PEEK, "tell", ALL], ["tell", ALL]),
    "peeks inside an epoch": (["peeking", ALL], [ALL, ALL]),
    "two at once": (["zip", ALL], ["zip", ALL]),
}


def run(loader, plan):
    """The samples of each pass."""
    passes, kept = [], []
    for action in plan:
        if action == "set":
            loader.set_epoch(0)
        elif action == "tell":
            loader.sampler.set_epoch(0)
        elif action == "keep":
            kept.append(iter(loader))
            next(kept[-1])
        elif action == "peeking":
            for _ in loader:
                list(itertools.islice(loader, 3))
        elif action == "zip":
            list(zip(loader, loader, strict=True))
        else:
            passes.append([index for batch in itertools.islice(loader, action) for index in batch.indices.tolist()])
    return passes


if __name__ == "__main__":
    dist.init_process_group("gloo")
    dataset = imgpack.open(sys.argv[1])
    for name, plans in (DRIFTING | TOGETHER).items():
        loader = imgpack.Loader(dataset, 1, imgpack.augment.evaluation(8), shuffle=True, pad=True, threads=1)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            passes = run(loader, plans[dist.get_rank()])
            dist.barrier()
            run(loader, [ALL])
        note(sys.argv[2], name, {"passes": passes, "warnings": [str(each.message) for each in said]})
        dist.barrier()
    open_at_exit = iter(loader)
    next(open_at_exit), next(open_at_exit)
    dist.destroy_process_group()
