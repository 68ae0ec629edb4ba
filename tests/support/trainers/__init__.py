"""Training jobs for real frameworks. Each takes a pack and a folder, where it logs the samples that each rank sees."""

import json
import os
import sys
from pathlib import Path

import torch

import imgpack

SIZE, BATCH = 16, 4
TRAINING, EVALUATION = imgpack.augment.training(SIZE), imgpack.augment.evaluation(SIZE)


def new_model(classes):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * SIZE * SIZE, classes))


def note(folder, name, value):
    rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
    with Path(folder, f"{name}-{rank}.log").open("a") as file:
        print(json.dumps(value), file=file)


def noted(folder, name):
    """By rank."""
    return [list(map(json.loads, path.read_text().splitlines())) for path in sorted(folder.glob(f"{name}-*.log"))]


if "pytest" not in sys.modules:  # only in the jobs, since other tests download a model
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_DISABLED": "true"}
