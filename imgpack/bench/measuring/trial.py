"""Times one loader, inside the process made for it."""

import contextlib
import dataclasses
import importlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from imgpack.augment.recipe import outline
from imgpack.bench.job import Assignment
from imgpack.bench.loaders import INSTALLING, LOADERS, Build, built_in, refusal
from imgpack.bench.measuring.usage import own_usage
from imgpack.errors import Unsupported

TIMELINE = 12  # batches whose arrival the report draws

# Four times what a loader may hold ready.
_LEAST_BATCHES = 12
_LEAST_REMOTE_BATCHES = 32

_PATIENCE = 8  # an epoch is cut short after this many times the seconds asked for


@dataclasses.dataclass(frozen=True)
class Trial:
    """One rank of one repeat of a case. Calling it gives the measurements, or a `status` and `reason`."""

    job: Assignment
    loader: str | Build
    model: str | None
    step_ms: float | None
    seconds: float
    once: bool  # a second epoch would not be cold
    threads: int
    amp: bool = False

    def __call__(self, wait_for_ranks: Callable[[], Any]) -> dict[str, Any]:
        if isinstance(self.loader, str) and (reason := refusal(self.loader, self.job)):
            return {"status": "unsupported", "reason": reason}
        if isinstance(self.loader, str) and (entry := LOADERS[self.loader]).needs:
            try:
                importlib.import_module(entry.needs)
            except ImportError as error:
                return {"status": "absent", "reason": f"Not installed ({error}): {INSTALLING[entry.needs]}"}
        try:
            return self._measure(built_in(self.loader) if isinstance(self.loader, str) else self.loader, wait_for_ranks)
        except Unsupported as error:
            return {"status": "unsupported", "reason": str(error)}

    def _measure(self, build: Build, wait_for_ranks: Callable[[], Any]) -> dict[str, Any]:
        import torch

        from imgpack.bench.measuring.steps import make_step

        job = self.job
        os.environ["no_proxy"] = "127.0.0.1"  # the remote scenario's server
        if job.device == "cuda":
            torch.cuda.set_device(job.rank % torch.cuda.device_count())
        torch.set_num_threads(self.threads)
        torch.manual_seed(job.seed)
        step = make_step(job, self.model, self.step_ms, self.amp)
        gpu_use = _watch_gpu() if job.device == "cuda" else []
        wait_for_ranks()
        started = time.perf_counter()
        read_before = own_usage()[1]
        loader = build(job)
        torch.set_num_threads(self.threads)  # FFCV sets its own
        shape = (3, *outline(job.recipe).sizes[0, ::-1].tolist()) if job.stage in ("load", "train") else None
        epochs: list[_Epoch] = []
        while not epochs or not self._is_enough(epochs):
            epochs.append(_Epoch(loader, step, shape, job, _PATIENCE * self.seconds, not epochs))
        elapsed = epochs[-1].end - epochs[0].first
        (cpu, read) = own_usage()
        timed = epochs[1:] if epochs[0].is_short and epochs[1:] else epochs  # the first holds the start-up
        sizes, waits, spans = np.concatenate([epoch.steady() for epoch in timed]).T
        return {
            "rate": sizes.sum() / spans.sum(),
            "batches": len(sizes),
            "first_batch_s": epochs[0].first - started,
            "waiting_share": waits.sum() / spans.sum(),
            "latency_median_ms": 1000 * np.median(waits),
            "latency_p99_ms": 1000 * np.percentile(waits, 99),
            "cpu_cores": (cpu - epochs[0].cpu) / max(elapsed, 0.01),
            "bytes_read": read - read_before,
            "gpu_use": np.mean(gpu_use) / 100 if gpu_use else None,
            "timeline_s": [round(got - started, 4) for _, got, _ in epochs[0].times[:TIMELINE]],
            "epochs": [(np.concatenate(epoch.labels), epoch.is_cut) for epoch in epochs],
            "keep_alive": loader,
        }

    def _is_enough(self, epochs: list["_Epoch"]) -> bool:
        if self.once or epochs[-1].is_cut:
            return True
        return epochs[-1].end - epochs[0].first >= self.seconds and len(epochs) > epochs[0].is_short


class _Epoch:
    """One pass over a loader, with the time at which each batch was asked for, received, and done with."""

    def __init__(self, loader: Any, step: Any, shape: Any, job: Assignment, patience: float, is_first: bool) -> None:
        self.times: list[tuple[float, float, float]] = []
        self.labels: list[np.ndarray] = []
        self.round = max(job.workers, 1)  # workers deliver in bursts of this many batches
        self.is_cut = False
        asked = time.perf_counter()
        stepping = 0.0
        for images, labels in loader:
            got = time.perf_counter()
            if not self.times:
                self.first = got
                self.cpu = own_usage()[0] if is_first else 0.0
            self.labels.append(np.array(labels.cpu().numpy() if hasattr(labels, "cpu") else labels).ravel())
            if shape and tuple(images.shape) != (expected := (len(self.labels[-1]), *shape)):
                raise ValueError(f"a batch has the shape {tuple(images.shape)}, not {expected}")
            if step:
                step(images, labels)
            del images, labels
            self.times.append((asked, got, asked := time.perf_counter()))
            stepping += asked - got
            if stepping > 2 * patience and got - self.times[-1][0] < (asked - got) / 100:
                self.round = 1  # the step sets the pace, so there are no bursts to wait out
            if asked - self.first > patience and len(self.times) % self.round == 0 and len(self.times) > self.round:
                self.is_cut = True
                break
        if not self.times:
            raise ValueError("an epoch gave no batch; the loader must start again each time it is iterated")
        self.end = asked
        # A prefetch queue could hold most of a short epoch, so only its whole time means anything.
        least = _LEAST_REMOTE_BATCHES if job.url else _LEAST_BATCHES
        self.is_short = not self.is_cut and len(self.times) < max(4 * self.round, least)

    def steady(self) -> np.ndarray:
        """Size, wait and span of the batches between the prefetch queue's filling and its last draining."""
        asked, got, done = np.array(self.times).T
        rounds = len(done) // self.round
        head = min(2, -(-rounds // 4))
        tail = 0 if self.is_cut else min(2, rounds // 4)
        kept = slice(None) if self.is_short else slice(head * self.round, (rounds - tail) * self.round)
        return np.column_stack([list(map(len, self.labels)), got - asked, done - asked])[kept]


def check_epochs(ranks: list[list[tuple[np.ndarray, bool]]], expected: np.ndarray) -> str:
    """What is wrong with the labels that the ranks received, if anything. An epoch cut short may lack some."""
    for parts in zip(*ranks, strict=False):
        labels = np.concatenate([labels for labels, _ in parts])
        is_cut = any(cut for _, cut in parts)
        if len(labels) > len(expected) or (len(labels) < len(expected) and not is_cut):
            return f"An epoch had {len(labels):,} samples, not {len(expected):,}."
        values, counts = np.unique(labels, return_counts=True)
        if not np.isin(values, expected).all() or (counts > np.bincount(expected)[values.astype(int)]).any():
            return "An epoch's labels were not the sample's."
    return ""


def _watch_gpu() -> list[int]:
    import torch

    percents = list[int]()
    device = torch.cuda.current_device()

    def watch() -> None:
        with contextlib.suppress(Exception):  # without nvidia-ml-py, the column stays empty
            while True:
                time.sleep(0.2)
                percents.append(torch.cuda.utilization(device))

    threading.Thread(target=watch, daemon=True).start()
    return percents
