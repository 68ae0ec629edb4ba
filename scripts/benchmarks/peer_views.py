"""DINO's ten views of each image, as imgpack makes them and as its own code does with Pillow."""

import random
from typing import Any

from PIL import Image, ImageFilter
from torchvision import transforms
from torchvision.datasets import ImageFolder

import imgpack
from imgpack import augment
from imgpack.augment.finishing import IMAGENET_MEAN, IMAGENET_STD
from imgpack.bench import Job
from peer_loaders import Epochs, in_workers

# Each view's size, share of the image, and chances of a blur and of solarising.
VIEWS = [(224, (0.4, 1.0), 1.0, 0.0), (224, (0.4, 1.0), 0.1, 0.2), *[(96, (0.05, 0.4), 0.5, 0.0)] * 8]


def _steps(library: Any, blur: Any, size: int, scale: tuple[float, float], blurred: float, solarised: float) -> list:
    return [
        library.RandomResizedCrop(size, scale, interpolation=transforms.InterpolationMode.BICUBIC),
        library.RandomHorizontalFlip(),
        library.RandomApply([library.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        library.RandomGrayscale(0.2),
        library.RandomApply([blur], blurred),
        *([library.RandomSolarize(128, solarised)] if solarised else []),
    ]


def recipes() -> list[augment.Recipe]:
    return [augment.Recipe([*_steps(augment, augment.GaussianBlur(9), *view), augment.Normalize()]) for view in VIEWS]


def _blur(image: Image.Image) -> Image.Image:
    """Pillow's box filters, which are faster than torchvision's convolution."""
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


def _first_views(loader: Any) -> Epochs:
    """All ten are made; the harness checks the shape of one."""
    return Epochs(lambda: ((views[0], labels) for views, labels in loader))


def by_imgpack(job: Job) -> Epochs:
    dataset = imgpack.open(job.packs["webdataset"])
    return _first_views(imgpack.Loader(dataset, job.batch_size, recipes(), shuffle=True))


def by_image_folder(job: Job) -> Epochs:
    ending = [transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD, inplace=True)]
    each = [transforms.Compose([*_steps(transforms, _blur, *view), *ending]) for view in VIEWS]
    dataset = ImageFolder(job.folder, lambda image: [transform(image) for transform in each])
    return _first_views(in_workers(dataset, job))
