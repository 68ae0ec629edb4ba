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


def make_step(job: Assignment, model: str | None, step_ms: float | None, amp: bool) -> Step | None:
    """Without a model it still takes the batch to the device, so that every loader has the same finish line."""
    if job.stage == "train" and model and not step_ms:
        step = training_step(model, max(int(job.labels.max()) + 1, 2), job.device, amp)
        step(blank_batch(job), torch.zeros(job.batch_size))  # a slow first step would let a loader fill its queue
        return step
    pause = (step_ms or 0) / 1000 if job.stage == "train" else 0
    if job.stage not in ("load", "train") or (job.device == "cpu" and not pause):
        return None

    def wait(images: Any, labels: Any) -> None:
        torch.as_tensor(images).to(job.device, non_blocking=True)
        _finish(job.device)
        time.sleep(pause)

    return wait


def training_step(model: str, classes: int, device: str, amp: bool) -> Step:
    network = _small(classes) if model == "small" else torchvision.models.get_model(model, num_classes=classes)
    # One memory layout for every loader, so that none is credited with faster convolutions.
    network = network.to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(network.parameters(), lr=1e-4, momentum=0.9)
    torch.backends.cudnn.benchmark = True
    has_bfloat16 = device != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)
    scaler = torch.amp.GradScaler(device, enabled=amp and not has_bfloat16)

    def step(images: Any, labels: Any) -> None:
        images = torch.as_tensor(images).to(device, non_blocking=True, memory_format=torch.channels_last)
        images = images / 255 if images.dtype == torch.uint8 else images
        labels = torch.as_tensor(labels).reshape(-1).to(device, torch.int64, non_blocking=True)
        with torch.autocast(device, torch.bfloat16 if has_bfloat16 else torch.float16, enabled=amp):
            scores = network(images)
            loss = nn.functional.cross_entropy(getattr(scores, "logits", scores), labels)
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        _finish(device)

    return step


def _small(classes: int) -> nn.Module:
    """Cheap enough on a CPU that loading still shows, as it does beside a large model on a GPU."""
    layers = [nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 64, 3, 2, 1)]
    return nn.Sequential(*layers, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def _finish(device: str) -> None:
    """Waits for the GPU, or the step's time would count as waiting. A loader's own streams are not waited for."""
    if device == "cuda":
        torch.cuda.current_stream().synchronize()
