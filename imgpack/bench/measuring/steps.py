"""The training step: a real model, or a pause that stands in for an accelerator."""

import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import nn

from imgpack.bench.job import Assignment
from imgpack.bench.loaders.ours import blank_batch

Step = Callable[[Any, Any], None]


def _small(classes: int) -> nn.Module:
    """Cheap enough on a CPU that loading still shows, as it does beside a large model on a GPU."""
    layers = [nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 64, 3, 2, 1)]
    return nn.Sequential(*layers, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def make_step(job: Assignment, model: str | None, step_ms: float | None) -> Step:
    """Already run once, so that a slow first step cannot let a loader fill its queue."""
    if step_ms:
        return lambda images, labels: time.sleep(step_ms / 1000)
    classes = max(int(job.labels.max()) + 1, 2)
    network = _small(classes) if model == "small" else torchvision.models.get_model(model, num_classes=classes)
    # One memory layout for every loader, so that none is credited with faster convolutions.
    network = network.to(job.device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(network.parameters(), lr=1e-4, momentum=0.9)

    def step(images: Any, labels: Any) -> None:
        images = torch.as_tensor(images).to(job.device, non_blocking=True, memory_format=torch.channels_last)
        scores = network(images)
        labels = torch.as_tensor(labels).reshape(-1).to(job.device, torch.int64, non_blocking=True)
        optimiser.zero_grad()
        nn.functional.cross_entropy(getattr(scores, "logits", scores), labels).backward()
        optimiser.step()
        if job.device == "cuda":
            torch.cuda.synchronize()  # or the step's time would count as waiting

    step(blank_batch(job), torch.zeros(job.batch_size))
    return step
