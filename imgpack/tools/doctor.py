"""Says what is in use on this machine, and checks each back end by running it."""

import contextlib
import importlib.metadata
import platform
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import crc32c
import numpy as np
from PIL import Image, features

import imgpack
from imgpack.augment import presets
from imgpack.cpus import usable_cpus
from imgpack.errors import FallbackWarning, missing_extra
from imgpack.kernels.jit import processor
from imgpack.loader.loader import Loader
from imgpack.tools.compiling import compile_everything

_SIZE = 96  # small, yet not so small that the decoder would scale


class Finding(NamedTuple):
    subject: str
    text: str
    failed: bool = False


def _version(*packages: str) -> str | None:
    for package in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return f"{package} {importlib.metadata.version(package)}"
    return None


def _installed(extra: str, *packages: str) -> str:
    return _version(*packages) or str(missing_extra(extra, "not installed"))


def _gpus() -> list[str]:
    if _version("torch") is None:
        return []
    import torch

    return [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]


def findings() -> Iterator[Finding]:
    gpus = _gpus()
    has_dali = _version("nvidia-dali-cuda120", "nvidia-dali-cuda130") is not None
    codecs = [name for name in ("webp", "avif", "jpg_2000", "libtiff") if name in features.get_supported()]
    cpu, flags = processor()
    vectors = ", ".join(name for name in ("avx2", "bmi2", "neon") if name in flags)
    yield Finding("imgpack", f"{imgpack.__version__} on Python {platform.python_version()}, {platform.machine()}")
    yield Finding("CPUs", str(usable_cpus()))
    yield Finding("Kernels", f"{_version('numba')} for {cpu}: {vectors or 'portable code only'}")
    yield Finding("Compiled", f"all kernels, {compile_everything()}")
    yield Finding("JPEG", f"our kernels with a seek index; otherwise libjpeg-turbo in {_version('simplejpeg')}")
    yield Finding("PNG", f"our kernels and {_version('isal')}; interlaced and animated ones as other images")
    yield Finding("Other images", f"{_version('pillow-simd', 'pillow')} with {', '.join(codecs)}")
    yield Finding("HEIF", _installed("heif", "pillow-heif"))
    yield Finding("Checksums", "CRC32C in " + ("hardware" if crc32c.hardware_based else "software"))
    yield Finding("torch", _installed("torch", "torch"))
    yield Finding("DALI", _installed("dali", "nvidia-dali-cuda120", "nvidia-dali-cuda130"))
    yield Finding("GPUs", ", ".join(gpus) or "none found, so no GPU path was checked")
    with tempfile.TemporaryDirectory() as scratch:
        yield from _checks(_sample_pack(Path(scratch)), has_dali, bool(gpus))


def _sample_pack(folder: Path) -> imgpack.Dataset:
    rng = np.random.default_rng(0)
    (folder / "photos").mkdir()
    for number in range(9):
        smooth = Image.fromarray(rng.integers(0, 256, (30, 40, 3), np.uint8)).resize((320 + number, 240))
        smooth.save(folder / f"photos/{number}.jpg", quality=92, subsampling=number % 3)
    smooth.save(folder / "photos/rgb.jpg", quality=92, keep_rgb=True)  # which a decoder may take for YCbCr
    imgpack.pack(folder / "photos", folder / "pack", progress=False)
    return imgpack.open(folder / "pack")


def _checks(dataset: imgpack.Dataset, has_dali: bool, has_gpu: bool) -> Iterator[Finding]:
    def images(recipe: Any, **options: Any) -> np.ndarray:
        output: Any = "torch" if "device" in options else "numpy"
        batch: Any = next(iter(Loader(dataset, len(dataset), recipe, output=output, rank=0, world_size=1, **options)))
        return np.asarray(batch.images.cpu() if output == "torch" else batch.images, np.float32)

    def compare(subject: str, against: str, truth: np.ndarray, limit: float, recipe: Any, **options: Any) -> Finding:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", FallbackWarning)
                error = float(np.abs(images(recipe, **options) - truth).mean(axis=(1, 2, 3)).max())
        except Exception as problem:  # whatever it is, the user came here to see it
            return Finding(subject, f"FAILED: {problem}", True)
        verdict = "ok" if error <= limit else "FAILED"
        return Finding(subject, f"{verdict}: mean error up to {error:.2f} of 255 against {against}", error > limit)

    resized = [Image.fromarray(sample.decode()).resize((_SIZE, _SIZE), Image.Resampling.BILINEAR) for sample in dataset]
    plain = presets.evaluation(_SIZE, (_SIZE, _SIZE), dtype="uint8")
    yield compare("cpu", "Pillow", np.array(resized, np.float32).transpose(0, 3, 1, 2), 0.3, plain)
    others: dict[str, dict[str, Any]] = {"cpu to GPU": {"device": "cuda"}} if has_gpu else {}
    if has_dali:
        others["dali on CPU"] = {"backend": "dali"}
    if has_dali and has_gpu:
        others["dali on GPU"] = {"backend": "dali", "device": "cuda"}
        others["same, cut=True"] = {"backend": "dali", "device": "cuda", "cut": True}
    recipe = presets.training(_SIZE, 0.4, dtype="uint8")
    for subject, options in others.items():
        yield compare(subject, "the cpu back end", images(recipe), 2.5, recipe, **options)
