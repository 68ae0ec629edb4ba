"""FFCV's Loader, set up as in its ImageNet example."""

import importlib.util
from typing import Any

import numba
import numpy as np
import torch
from ffcv import transforms
from ffcv.fields import decoders
from ffcv.loader import Loader, OrderOption
from ffcv.reader import Reader

from imgpack import augment
from imgpack.augment.recipe import statistics
from imgpack.bench.job import Assignment
from imgpack.errors import Unsupported


def _operations(recipe: augment.Recipe) -> list[Any]:
    match recipe.steps:
        case [augment.RandomResizedCrop(int(size), scale, ratio), *rest]:
            operations = [decoders.RandomResizedCropRGBImageDecoder((size, size), scale, ratio)]
        case [augment.Resize(int(resize)), augment.CenterCrop(int(size)), *rest]:
            operations = [decoders.CenterCropRGBImageDecoder((size, size), size / resize)]
        case _:
            raise Unsupported("FFCV's decoders need a square random resized crop or centre crop first.")
    for step in rest:
        match step:
            case augment.RandomHorizontalFlip(chance):
                operations.append(transforms.RandomHorizontalFlip(chance))
            case augment.ColorJitter(float(brightness), float(contrast), float(saturation), None):
                operations.append(transforms.RandomBrightness(brightness, p=1))
                operations.append(transforms.RandomContrast(contrast, p=1))
                operations.append(transforms.RandomSaturation(saturation, p=1))
            case augment.Normalize():
                pass
            case _:
                raise Unsupported(f"FFCV has no counterpart of this {type(step).__name__}.")
    return operations


def loader(job: Assignment) -> Loader:
    path = f"{job.path}/data.beton"
    (mean, std) = statistics(job.recipe)
    normalise = transforms.NormalizeImage(255 * mean, 255 * std, np.float32)
    ending = [normalise, transforms.ToTensor(), transforms.ToTorchImage()]
    if job.device == "cuda":
        if importlib.util.find_spec("cupy") is None:
            raise Unsupported("On a GPU, FFCV needs CuPy: pip install cupy-cuda12x, or cupy-cuda13x.")
        upload = transforms.ToDevice(torch.device("cuda"))
        ending = [transforms.ToTensor(), upload, transforms.ToTorchImage(), normalise]
    pipelines = {"image": [*_operations(job.recipe), *ending], "label": [decoders.IntDecoder(), transforms.ToTensor()]}
    indices = job.share(Reader(path).metadata["f1"])
    threads = min(job.workers, numba.config.NUMBA_NUM_THREADS)
    epoch = {"order": OrderOption.RANDOM, "indices": indices, "drop_last": False}
    return Loader(path, job.batch_size, threads, pipelines=pipelines, **epoch)
