"""Makers of test data, and ways to run the product."""

import importlib
import io
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageFile

from imgpack.cli import main

ROOT = Path(__file__).parents[2]


def lacking(what):
    """Skip with a reason. Where IMGPACK_NO_SKIPS is set, as in CI, that is a failure."""
    pytest.skip(f"needs {what}")


def peer(module):
    try:
        return importlib.import_module(module)
    except ImportError as error:
        lacking(f"{module} ({error})")


def picture(seed, width=160, height=120, grain=12):
    """Smooth colour with some grain, different for every seed."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (6, 7, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    return np.clip(np.asarray(coarse) + rng.normal(0, grain, (height, width, 3)), 0, 255).astype(np.uint8)


def encoded(pixels, kind="JPEG", orientation=None, **settings):
    out, image = io.BytesIO(), pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    if orientation:
        settings["exif"] = exif = Image.Exif()
        exif[0x0112] = orientation
    with mock.patch.object(ImageFile, "MAXBLOCK", 1 << 22):  # Pillow's guess is too small for optimised noise
        image.save(out, kind, **settings)
    return out.getvalue()


def write_files(root, files):
    """`files` maps relative paths to bytes, or to None for a distinct small JPEG."""
    for number, (name, content) in enumerate(files.items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encoded(picture(number, 24, 20)) if content is None else content)
    return root


def write_photos(root, counts, seed=0):
    keys = [f"{name}/{i:03d}.jpg" for name, count in counts.items() for i in range(count)]
    pictures = (picture(seed + n, 150 + 13 * (n % 7), 190 - 11 * (n % 5)) for n in range(len(keys)))
    return write_files(root, {key: encoded(pixels, quality=92) for key, pixels in zip(keys, pictures, strict=True)})


def contents(dataset):
    return [(sample.key, np.asarray(sample.label).tolist(), sample.extras, sample.data) for sample in dataset]


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def error_between(first, second):
    return float(np.abs(np.asarray(first, np.float64) - np.asarray(second, np.float64)).mean())


def dali_devices(pipeline):
    """Where each kind of operator in a DALI graph runs. Serialising checks the graph, and needs no GPU."""
    pipeline.serialize()
    devices = defaultdict(set)
    for operator in pipeline._ops:
        devices[type(operator._op).__name__].add(operator._op.device)
    return dict(devices)


def cli(*arguments, status=0):
    """Run a command in this process and return all that it printed. A traceback fails the test."""
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def python(code, *arguments, timeout=300, **options):
    """Run code in a new interpreter and return its standard output."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout
