import numpy as np
import pytest
import torch
from PIL import Image

import imgpack
from tests.support import cli


@pytest.mark.parametrize("recipe", ["few", "heavy"])
def test_preview_draws_the_first_batch(packs, tmp_path, recipe):
    cli("preview", packs["beton"], "-o", tmp_path / "grid.png", "--recipe", recipe, "--size", 128, "--count", 6)
    steps = imgpack.augment.presets.named(recipe, 128, dtype="uint8")
    batch = next(iter(imgpack.Loader(imgpack.open(packs["beton"]), 6, steps, shuffle=True)))
    grid = np.asarray(Image.open(tmp_path / "grid.png"))
    assert np.array_equal(grid[8:136, 144:272], batch.images[1].permute(1, 2, 0))
    assert grid[138:166, 144:272].min() < 100  # its caption


def test_doctor_runs_each_back_end():
    lines = {line[:16].strip(): line[16:] for line in cli("doctor").splitlines()}
    assert lines["cpu"].startswith("ok") and lines["dali on CPU"].startswith("ok")
    assert ("dali on GPU" in lines) == torch.cuda.is_available()
