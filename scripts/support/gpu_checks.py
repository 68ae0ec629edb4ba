"""The checks that gpu_check.py runs, each in a process of its own. A check returns its figures, or raises."""

import functools
import itertools
import json
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import imgpack
from gpu_check import ROOT, is_installed
from imgpack import augment as A
from imgpack.cpus import usable_cpus
from imgpack.errors import FallbackWarning

DISTINCT, EPOCH, ROUNDS = 512, 1_000_000, 3  # photos; their repeats, so that no epoch ends while it is timed


class Skipped(Exception):
    """With the reason."""


class Setting(NamedTuple):
    work: Path
    device: str
    folder: str

    def dataset(self, count: int) -> imgpack.Dataset:
        packed = imgpack.open(self.work / "pack")
        return packed.subset(np.resize(np.arange(len(packed)), count))


def device(setting: Setting) -> dict[str, Any]:
    if setting.device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError("torch finds no GPU here. --device cpu rehearses without one.")
    return {"gpus": [torch.cuda.get_device_name(n) for n in range(torch.cuda.device_count())], "cores": usable_cpus()}


def photos(setting: Setting) -> dict[str, Any]:
    target = setting.work / "photos"
    if setting.folder:
        source = imgpack.open(setting.folder, no_labels=True)
        (target / "all").mkdir(parents=True)
        for number, sample in enumerate(source.subset(np.random.default_rng(0).permutation(len(source))[:DISTINCT])):
            (target / f"all/{number}.jpg").write_bytes(sample.data)  # every loader here goes by the content
    else:
        making = [ROOT / "scripts/support/make_demo_images.py", target, f"--per-class={DISTINCT // 4}"]
        subprocess.run([sys.executable, *making], check=True)
    summary = imgpack.pack(target, setting.work / "pack", class_depth=1, on_error="fail")
    return {"synthetic": not setting.folder, "count": summary.count, "mean_kB": summary.size // summary.count // 1000}


def doctor(setting: Setting) -> dict[str, Any]:
    from imgpack.tools.doctor import findings

    found = list(findings())
    if failed := [f"{finding.subject}: {finding.text}" for finding in found if finding.failed]:
        raise RuntimeError("; ".join(failed))
    return {finding.subject: finding.text for finding in found if finding.text.startswith("ok")}


def busy_stream(setting: Setting) -> dict[str, Any]:
    """Each batch is read behind a queue of other work, and dropped at once. Memory used again too soon would show."""
    mixing = [A.Normalize(), A.RandomErasing(0.5, value="random"), A.RandomChoice([A.MixUp(), A.CutMix()])]
    recipes = {
        "uint8": (A.training(224, dtype="uint8"), 0),
        "float32, mixed": (A.Recipe([A.RandomResizedCrop(224), *mixing]), 1e-4),
        "bfloat16, channels last": (A.training(224, dtype="bfloat16", channels_last=True), 0.02),
    }
    is_gpu, errors = setting.device == "cuda", {}
    square = torch.ones((4096, 4096) if is_gpu else (64, 64), device=setting.device)
    for (name, (recipe, limit)), process in itertools.product(recipes.items(), (False, True)):
        loader = functools.partial(imgpack.Loader, setting.dataset(640), 32, recipe, shuffle=True)
        with torch.cuda.stream(torch.cuda.Stream() if is_gpu and process else None):
            copies = []
            for batch in loader(device=setting.device, process=process):
                for _ in range(8):
                    square @ square
                copies.append([part.clone() for part in batch])
            pairs = zip(itertools.chain(*copies), itertools.chain(*loader()), strict=True)
            error = max((ours.cpu().float() - truth.float()).abs().max().item() for ours, truth in pairs)
        errors[f"{name}, {process=}"] = error
        if not error <= limit:
            raise RuntimeError(f"The batches differ from the CPU's: {errors}")
    return {"largest_errors": errors}


def second_gpu(setting: Setting) -> dict[str, Any]:
    if setting.device != "cuda" or torch.cuda.device_count() < 2:
        raise Skipped("needs two GPUs")
    backends = ["cpu", "dali"] if is_installed("nvidia.dali") else ["cpu"]
    for backend in backends:
        list(imgpack.Loader(setting.dataset(64), 16, A.training(64), backend=backend, device="cuda:1"))
        if torch._C._cuda_hasPrimaryContext(0):
            raise RuntimeError(f"Loading to cuda:1 with the {backend} back end opened a context on GPU 0.")
    return {"backends": backends}


def scaling(setting: Setting) -> dict[str, Any]:
    cores, dataset = usable_cpus(), setting.dataset(EPOCH)
    counts = sorted({cores, *(2**power for power in range(cores.bit_length()))})
    loader = functools.partial(imgpack.Loader, dataset, 128, A.training(224), shuffle=True, device=setting.device)
    rates = _rates({str(count): loader(threads=count) for count in counts}, lambda *batch: None, 4, 1.5)
    return {"images_per_s_by_threads": rates, "speed_up": round(rates[str(cores)][0] / rates["1"][0], 2)}


def training(setting: Setting) -> dict[str, Any]:
    from torch.utils import data
    from torchvision.datasets import ImageFolder

    from imgpack.bench.loaders.transforms import to_torchvision
    from imgpack.bench.measuring.steps import training_step

    is_gpu, recipe, cores = setting.device == "cuda", A.training(224), usable_cpus()
    size, folder = 128 if is_gpu else 4, ImageFolder(setting.work / "photos", to_torchvision(recipe))
    draws = data.RandomSampler(folder, num_samples=EPOCH)
    ours = functools.partial(imgpack.Loader, setting.dataset(EPOCH), size, recipe, shuffle=True, device=setting.device)
    loaders = {
        "no loading": itertools.repeat(tuple(next(iter(ours())))),
        "ImageFolder": data.DataLoader(folder, size, sampler=draws, num_workers=cores, pin_memory=is_gpu),
        "imgpack": ours(),
    }
    if is_installed("nvidia.dali"):
        loaders["imgpack, dali"] = ours(backend="dali")
    step = training_step("resnet50", 1000, setting.device, amp=is_gpu)
    rates = _rates(loaders, step, min(2 * cores, 64), 3)
    return {"model": "resnet50", "mixed_precision": is_gpu, "batch_size": size, "images_per_s": rates}


def dali(setting: Setting) -> dict[str, Any]:
    turning = [A.RandomResizedCrop(160), A.RandomPerspective(), A.GaussianBlur(5), A.ColorJitter(hue=0.1)]
    recipes = {"evaluation": A.evaluation(224, dtype="uint8"), "heavy": A.heavy(224, dtype="uint8")}
    recipes["turning"] = A.Recipe(turning, dtype="uint8")
    errors = {}
    for (name, recipe), cut in itertools.product(recipes.items(), (False, True)):
        loader = functools.partial(imgpack.Loader, setting.dataset(128), 16, recipe, dct_scaling=False)
        theirs = torch.cat([images.cpu() for images, _ in loader(backend="dali", device=setting.device, cut=cut)])
        truth = torch.cat([images for images, _ in loader()])
        errors[f"{name}, {cut=}"] = round((theirs.float() - truth).abs().mean((1, 2, 3)).max().item(), 2)
    if max(errors.values()) > 3:
        raise RuntimeError(f"DALI's pixels differ from the cpu back end's: {errors}")
    return {"worst_images_error_of_255": errors}


def gpu_tests(setting: Setting) -> dict[str, Any]:
    if setting.device != "cuda":
        raise Skipped("needs a GPU")
    folders = "tests/augment", "tests/loader/test_devices.py", "tests/loader/test_fields_together.py"
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "-q", "--tb=line", "-p", "no:cacheprovider", *folders]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stdout[-3000:])
    return {"summary": result.stdout.splitlines()[-1]}


def _rates(loaders: dict[str, Iterable], step: Callable[..., None], lead_in: int, seconds: float) -> dict[str, list]:
    """The median, least and most of interleaved rounds. The first `lead_in` batches may have lain ready."""
    rates: dict[str, list[int]] = {name: [] for name in loaders}
    for _, (name, loader) in itertools.product(range(ROUNDS), loaders.items()):
        batches, count = iter(loader), 0
        for images, labels in itertools.islice(batches, lead_in):
            step(images, labels)
        started = time.perf_counter()
        while time.perf_counter() - started < seconds:
            images, labels = next(batches)
            step(images, labels)
            count += len(labels)
        rates[name].append(round(count / (time.perf_counter() - started), 1))
        del batches  # which stops its workers
    return {name: [statistics.median(values), min(values), max(values)] for name, values in rates.items()}


if __name__ == "__main__":
    name, work, *rest = sys.argv[1:]
    warnings.simplefilter("error", FallbackWarning)
    try:
        outcome = {"status": "ok", **globals()[name](Setting(Path(work), *rest))}
    except Skipped as reason:
        outcome = {"status": "skipped", "reason": str(reason)}
    except (RuntimeError, imgpack.ImgpackError, FallbackWarning) as error:
        outcome = {"status": "failed", "reason": str(error)}
    Path(work, f"{name}.json").write_text(json.dumps(outcome))
