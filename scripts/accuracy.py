"""Train with train.py's loop from imgpack's loader and from torchvision's, over several seeds, and compare.

python scripts/accuracy.py CIFAR10_FOLDER
"""

import argparse
import contextlib
import io
import statistics
import tempfile
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

import imgpack
import train


class TorchvisionLoader(DataLoader):
    epoch = 0


class Validation(DataLoader):
    def __iter__(self) -> Iterator[Any]:
        for images, labels in super().__iter__():
            yield SimpleNamespace(images=images, labels=labels, valid=torch.ones_like(labels, dtype=torch.bool))


def torchvision_loaders(folder: str, args: Any) -> tuple[Any, Any, list[str]]:
    """ImageFolder over the same split, with the same augmentation."""
    plain = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    random = [transforms.RandomCrop(args.size, padding=args.size // 8), transforms.RandomHorizontalFlip(), *plain]
    parts = []
    for pack, steps in ((args.train, random), (args.val, plain)):
        whole, keys = datasets.ImageFolder(folder, transforms.Compose(steps)), {s.key for s in imgpack.open(pack)}
        parts.append(Subset(whole, [i for i, sample in enumerate(imgpack.open(folder)) if sample.key in keys]))
    loader = TorchvisionLoader(parts[0], args.batch_size, shuffle=True, drop_last=True)
    return loader, Validation(parts[1], args.batch_size), whole.classes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="class folders of 32 x 32 images")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--seeds", type=int, default=3)
    given, device = parser.parse_args(), torch.device("cpu")
    with tempfile.TemporaryDirectory() as scratch:
        imgpack.pack(given.folder, scratch, split="0.8,0.2")
        settings = {"train": f"{scratch}/train", "val": f"{scratch}/val", "model": "resnet18", "size": 32, "lr": 1e-3}
        settings |= {"recipe": "small", "backend": "cpu", "batch_size": 64, "epochs": given.epochs}
        for name in ("torchvision", "imgpack"):
            scores = []
            for seed in range(given.seeds):
                args = argparse.Namespace(**settings, seed=seed, amp=False, checkpoint=None, save_every=500)
                data = train.loaders(args, device) if name == "imgpack" else torchvision_loaders(given.folder, args)
                with contextlib.redirect_stdout(io.StringIO()):
                    scores.append(train.train(args, device, *data))
            print(f"{name}: mean {statistics.mean(scores):.3f} of", *(f"{score:.3f}" for score in scores), flush=True)


if __name__ == "__main__":
    main()
