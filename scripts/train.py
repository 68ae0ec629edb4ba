"""Train a torchvision ResNet from any pack or folder, alone or under torchrun.

python scripts/train.py packed/train --val packed/val --checkpoint run.pt
torchrun --nproc-per-node 4 scripts/train.py packed/train --val packed/val --backend dali --amp
"""

import argparse
import math
import os
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torchvision
from torch import nn

import imgpack
from imgpack import augment


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", help="anything that imgpack.open takes")
    parser.add_argument("--val", help="data to validate on after each epoch")
    parser.add_argument("--model", default="resnet18", choices=torchvision.models.list_models(include="*resne*t[0-9]*"))
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--recipe", default="few", choices=["few", "extensive", "small"], help="small: pad, crop, flip")
    parser.add_argument("--backend", default="cpu", choices=["cpu", "dali"])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", choices=["cpu", "cuda"])
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64, help="per rank")
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--amp", action="store_true", help="mixed precision: float16 on a GPU, bfloat16 on the CPU")
    parser.add_argument("--checkpoint", type=Path, help="saved as training goes, and resumed from if it exists")
    parser.add_argument("--save-every", type=int, default=500, metavar="STEPS")
    return parser.parse_args()


def loaders(args: argparse.Namespace, device: torch.device) -> tuple[Any, Any, list[str]]:
    recipe, plain = augment.training(args.size, 0.4 * (args.recipe == "extensive")), augment.evaluation(args.size)
    if args.recipe == "small":
        plain = augment.evaluation(args.size, resize=args.size)
        steps = [augment.RandomCrop(args.size, padding=args.size // 8), augment.RandomHorizontalFlip()]
        recipe = augment.Recipe([augment.Resize(args.size), *steps, augment.Normalize()])
    data, shared = imgpack.open(args.train), {"backend": args.backend, "device": device}
    if data.labels is None or data.labels.dtype.kind != "i":
        raise imgpack.ImgpackError(f"{args.train}: this script needs one class for each image.")
    # Batch normalisation cannot train on a last batch of one image.
    train = imgpack.Loader(data, args.batch_size, recipe, shuffle=True, drop_last=True, seed=args.seed, **shared)
    val = args.val and imgpack.open(args.val, classes=data.classes)
    return train, val and imgpack.Loader(val, args.batch_size, plain, pad=True, **shared), data.classes


@torch.no_grad()
def accuracy(model: nn.Module, loader: Any, device: torch.device) -> float:
    model.eval()
    for statistics in model.buffers() if dist.is_initialized() else ():
        dist.broadcast(statistics, 0)  # so that every rank scores the model that is saved
    counts = torch.zeros(2, device=device)
    for batch in loader:
        right = (model(batch.images).argmax(1) == batch.labels) & batch.valid
        counts += torch.stack([right.sum(), batch.valid.sum()])
    if dist.is_initialized():
        dist.all_reduce(counts)
    return (counts[0] / counts[1]).item()


def train(args: argparse.Namespace, device: torch.device, loader: Any, val_loader: Any, classes: list[str]) -> float:
    """Returns the last validation accuracy."""
    torch.manual_seed(args.seed)
    model = torchvision.models.get_model(args.model, num_classes=len(classes)).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    scaler = torch.amp.GradScaler(enabled=args.amp and device.type == "cuda")
    parts = {"model": model, "optimiser": optimiser, "scaler": scaler, "loader": loader}
    is_first, progress, score = not dist.is_initialized() or dist.get_rank() == 0, 0.0, math.nan
    if args.checkpoint and args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location=device, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        progress = saved["progress"]
        if is_first:
            print(f"resuming in epoch {loader.epoch + 1} at sample {saved['loader']['position']}", flush=True)
    trained = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model

    def save() -> None:
        if args.checkpoint and is_first:
            partial = args.checkpoint.with_suffix(".partial")
            torch.save({"progress": progress} | {name: part.state_dict() for name, part in parts.items()}, partial)
            partial.replace(args.checkpoint)

    for epoch in range(loader.epoch, args.epochs):
        model.train()
        started, losses = time.perf_counter(), []
        for step, (images, labels) in enumerate(loader, 1):
            progress += 1 / len(loader) / args.epochs  # a share, so that it holds under another world size
            optimiser.param_groups[0]["lr"] = args.lr * min(10 * progress, (1 + math.cos(math.pi * progress)) / 2)
            with torch.autocast(device.type, enabled=args.amp):
                loss = nn.functional.cross_entropy(trained(images), labels)
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            losses.append(loss.detach())
            if step % args.save_every == 0:
                save()
        line = f"epoch {epoch + 1}: loss {torch.tensor(losses).mean():.3f}, {time.perf_counter() - started:.1f} s"
        save()
        if val_loader:
            score = accuracy(model, val_loader, device)
            line += f", validation accuracy {score:.3f}"
        if is_first:
            print(line, flush=True)
    return score


def main() -> None:
    args = arguments()
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if args.device == "cuda" else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        train(args, device, *loaders(args, device))
    except imgpack.ImgpackError as error:
        raise SystemExit(f"Error: {error}") from None
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
