"""Real models and real torchrun jobs."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import imgpack
from tests.support import ROOT, cli, encoded, write_files
from tests.support.servers import loopback_only

JOB = """
import json, os, signal, sys
from pathlib import Path
import torch, torch.distributed as dist
import imgpack

pack, state, log, fatal_step = sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4])
dist.init_process_group("gloo")
loader = imgpack.Loader(imgpack.open(pack), 3, imgpack.augment.training(16), shuffle=True)
if state.exists():
    loader.load_state_dict(json.loads(state.read_text()))
for epoch in range(loader.epoch, 2):
    for step, batch in enumerate(loader):
        if step == fatal_step and dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        seen = torch.bincount(batch.indices, minlength=26)
        dist.all_reduce(seen)
        if dist.get_rank() == 0:
            with open(log, "a") as file:
                print(json.dumps([epoch, seen.tolist()]), file=file)
            state.write_text(json.dumps(loader.state_dict()))
        dist.barrier()
dist.destroy_process_group()
"""


def torchrun(ranks, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    command = loopback_only([*command, *map(str, arguments)])
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def test_a_killed_job_resumes_on_another_world_size(packs, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    arguments = tmp_path / "job.py", packs["webdataset"], tmp_path / "state", tmp_path / "log"
    assert "SIGKILL" in torchrun(2, *arguments, 2).stderr
    assert json.loads((tmp_path / "state").read_text())["position"] == 12
    resumed = torchrun(3, *arguments, -1)
    assert resumed.returncode == 0, resumed.stderr
    steps = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    for epoch in (0, 1):
        assert np.sum([seen for number, seen in steps if number == epoch], axis=0).tolist() == [1] * 26


def test_train_script_learns_on_two_ranks_and_resumes_alone_with_dali(tmp_path):
    rng, colours = np.random.default_rng(0), {"red": (190, 60, 60), "blue": (60, 60, 190)}
    files = {
        f"{name}/{i}.jpg": encoded(np.uint8(colour + rng.integers(-50, 50, (40, 40, 3))))
        for name, colour in colours.items()
        for i in range(26)
    }
    imgpack.pack(write_files(tmp_path / "src", files), tmp_path / "pack", "parquet", split="0.9,0.1")
    script = [ROOT / "scripts/train.py", tmp_path / "pack/train", "--val", tmp_path / "pack/val", "--size", "32"]
    script += ["--batch-size", "4", "--device", "cpu", "--checkpoint", tmp_path / "run.pt"]
    first = torchrun(2, *script, "--epochs", "2")
    assert first.returncode == 0, first.stderr
    assert first.stdout.endswith("validation accuracy 1.000\n")
    more = ["--epochs", "3", "--backend", "dali", "--amp", "--batch-size", "24"]
    second = subprocess.run([sys.executable, *script, *more], capture_output=True, text=True, check=True)
    assert [line.split(":")[0] for line in second.stdout.splitlines()] == ["resuming in epoch 3 at sample 0", "epoch 3"]


def test_a_pretrained_model_scores_as_with_torchvision(data):
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    dataset = imgpack.open(data / "imagenet", labels=data / "imagenet-labels.csv")
    for backend in ("cpu", "dali"):
        loader = imgpack.Loader(dataset, 25, imgpack.augment.evaluation(224, channels_last=True), backend=backend)
        with torch.inference_mode():
            right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in loader)
        print(backend, right)
        assert abs(right - 207) <= 2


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
