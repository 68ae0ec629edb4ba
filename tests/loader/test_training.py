"""Real models and real torchrun jobs."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import imgpack
from imgpack.augment.finishing import IMAGENET_MEAN, IMAGENET_STD
from tests.support import ROOT, encoded, write_files
from tests.support.servers import torchrun

pytestmark = pytest.mark.slow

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
        f"{name}/{i}.jpg": encoded(np.full((40, 40, 3), colour + rng.integers(-30, 30, 3), np.uint8))
        for name, colour in colours.items()
        for i in range(106)
    }
    imgpack.pack(write_files(tmp_path / "src", files), tmp_path / "pack", "parquet", split="0.9,0.1")
    script = [ROOT / "scripts/train.py", tmp_path / "pack/train", "--val", tmp_path / "pack/val", "--size", "32"]
    script += ["--batch-size", "19", "--lr", "1e-4", "--device", "cpu", "--checkpoint", tmp_path / "run.pt"]
    first = torchrun(2, *script, "--epochs", "2")
    assert first.returncode == 0, first.stderr
    assert float(re.search(r"epoch 2: loss ([\d.]+)", first.stdout)[1]) < 0.2  # guessing gives 0.69
    model = torchvision.models.resnet18(num_classes=2).eval()
    model.load_state_dict(torch.load(tmp_path / "run.pt")["model"])
    ((images, labels),) = imgpack.Loader(imgpack.open(tmp_path / "pack/val"), 21, imgpack.augment.evaluation(32))
    assert first.stdout.endswith(f"validation accuracy {(model(images).argmax(1) == labels).float().mean():.3f}\n")
    more = ["--epochs", "3", "--backend", "dali", "--amp", "--batch-size", "95"]
    second = subprocess.run([sys.executable, *script, *more], capture_output=True, text=True, check=True)
    assert [line.split(":")[0] for line in second.stdout.splitlines()] == ["resuming in epoch 3 at sample 0", "epoch 3"]


def test_a_pretrained_model_scores_as_with_torchvision(data):
    import timm
    from torchvision import transforms as T

    def predictions(batches):
        with torch.inference_mode():
            return torch.cat([model(images).argmax(1) for images, _ in batches]).numpy()

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    dataset = imgpack.open(data / "imagenet", labels=data / "imagenet-labels.csv")
    transform = T.Compose([T.Resize(256), T.CenterCrop(224), T.ToTensor(), T.Normalize(IMAGENET_MEAN, IMAGENET_STD)])
    files = [data / "imagenet" / key for key in dataset.table["key"].to_pylist()]
    theirs = predictions(torch.utils.data.DataLoader([(transform(Image.open(x).convert("RGB")), 0) for x in files], 25))
    assert np.mean(theirs == dataset.labels) > 0.7  # or agreeing with it would prove little
    for backend in ("cpu", "dali"):
        recipe = imgpack.augment.evaluation(224, channels_last=True)
        ours = predictions(imgpack.Loader(dataset, 25, recipe, backend=backend))
        print(backend, sum(ours == dataset.labels), "torchvision", sum(theirs == dataset.labels))
        assert np.mean(ours == theirs) >= 0.98
        assert abs(sum(ours == dataset.labels) - sum(theirs == dataset.labels)) <= 2
