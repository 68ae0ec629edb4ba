"""Lightning, Accelerate and the Hugging Face Trainer on two CPU processes. Each of 27 samples has its own class."""

import os
import subprocess
import sys

import pytest

import imgpack
from tests.support import encoded, picture, python, write_files
from tests.support.servers import loopback_only, torchrun
from tests.support.trainers import noted

pytestmark = pytest.mark.slow
ALL = list(range(27))


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    root = tmp_path_factory.mktemp("trainers")
    imgpack.pack(
        write_files(root / "source", {f"c{number:02d}/a.jpg": None for number in ALL}), root / "pack", class_depth=1
    )
    return root / "pack"


def of_epoch(ranks, epoch):
    return sorted(label for steps in ranks for number, labels, *_ in steps if number == epoch for label in labels)


def test_lightning(pack, tmp_path):
    command = loopback_only([sys.executable, "-m", "tests.support.trainers.with_lightning", pack, tmp_path])
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-4000:]
    whole, evaluated = noted(tmp_path, "whole"), noted(tmp_path, "evaluated by whole")
    assert len(whole) == 2 and all(of_epoch(whole, n) == of_epoch(evaluated, n) == ALL for n in range(5))
    assert len({str(steps[1:]) for steps in whole[0]}) == 20
    assert noted(tmp_path, "mid-epoch") == [steps[6:] for steps in whole]
    assert noted(tmp_path, "two more") == [steps[12:] for steps in whole]
    stock = of_epoch(noted(tmp_path, "stock"), 0)
    assert set(stock) == set(ALL) and len(stock) == 28  # torch's DistributedSampler pads


def test_accelerate(pack, tmp_path):
    result = torchrun(2, "-m", "tests.support.trainers.with_accelerate", pack, tmp_path)
    assert result.returncode == 0, result.stderr[-4000:]
    whole = noted(tmp_path, "whole")
    assert len(whole) == 2 and set(of_epoch(whole, 0)) == set(of_epoch(whole, 1)) == set(ALL)
    assert whole[0][4][2] > 0 and whole[0][-1][2] == pytest.approx(0)  # the schedule lasts to the end
    assert noted(tmp_path, "mid-epoch") == [steps[6:] for steps in whole]
    assert [label for labels in noted(tmp_path, "evaluated")[0] for label in labels] == ALL
    (found_rank,), given_rank = noted(tmp_path, "warned")[0]
    assert "gather_for_metrics" in found_rank and "to_torch(recipe)" in found_rank and given_rank == []


def test_the_hugging_face_trainer(pack, tmp_path):
    result = torchrun(2, "-m", "tests.support.trainers.with_transformers", pack, tmp_path)
    assert result.returncode == 0, result.stderr[-4000:]
    whole = noted(tmp_path, "whole")
    assert len(whole) == 2 and {label for steps in whole for labels in steps[4:] for label in labels} == set(ALL)
    assert noted(tmp_path, "mid-epoch") == [steps[6:] for steps in whole] and whole[0][:4] != whole[0][4:]
    assert noted(tmp_path, "evaluated") == [[ALL], [ALL]]


def test_lightning_is_warned_if_buckets_give_epochs_of_varying_length(tmp_path):
    write_files(tmp_path, {f"{n}.jpg": encoded(picture(n, *[(90, 40), (40, 90)][n % 2])) for n in range(8)})
    code = """
import sys, lightning, torch, imgpack

class Model(lightning.LightningModule):
    def training_step(self, batch):
        return None

    def configure_optimizers(self):
        return torch.optim.SGD([torch.nn.Parameter(torch.ones(1))])

recipe = imgpack.augment.Recipe([imgpack.augment.AspectBuckets(32, 8)])
for order in ({"weights": [1, 0] * 4}, {"sampler": range(8)}):
    loader = imgpack.Loader(imgpack.open(sys.argv[1]), 3, recipe, **order)
    with imgpack.errors.held_warnings() as warnings:
        lightning.Trainer(max_epochs=1, barebones=True, accelerator="cpu", devices=1).fit(Model(), loader)
    print("Lightning counts once" in str(warnings))
"""
    assert python(code, tmp_path).split() == ["True", "False"]
