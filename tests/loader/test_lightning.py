"""Options of Lightning's Trainer that reach into the loader or its batches, in one process."""

import dataclasses

import pytest
import torch

import imgpack
from imgpack import augment as A
from tests.support import peer

pytestmark = pytest.mark.slow
QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)


def fit(*loaders, package="lightning.pytorch", **options):
    """The batches of training, and those of validation."""
    lightning, trained, validated = peer(package), [], []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Conv2d(3, 1, 3)

        def training_step(self, batch):
            trained.append(batch)
            self.log("size", 1.0, on_epoch=True)  # for which it looks for the batch's size
            return self.layer(batch.images).mean()

        def validation_step(self, batch):
            validated.append(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    lightning.Trainer(accelerator="cpu", **QUIET, **options).fit(Model(), *loaders)
    return trained, validated


@pytest.mark.parametrize(("precision", "dtype"), [("bf16-true", torch.bfloat16), ("64-true", torch.float64)])
@pytest.mark.filterwarnings("ignore:.*Trying to infer the `batch_size`")
def test_a_batch_is_cast_and_stays_whole(shaped, precision, dtype):
    loaders = [imgpack.Loader(shaped, 4, A.detection(32, train=False)) for _ in range(3)]
    (batch,), _ = fit(*loaders[:2], precision=precision, max_steps=1)
    plain = next(iter(loaders[2]))
    assert batch.images.dtype == batch.fields["pair"].dtype == dtype
    assert torch.equal(batch.images, plain.images.to(dtype))
    assert batch.keys == plain.keys and torch.equal(batch.matrices, plain.matrices)
    assert torch.equal(batch.pixel_mask, plain.pixel_mask)
    assert batch.targets("transformers")[0]["class_labels"].tolist() == shaped[0].fields["labels"].tolist()
    assert dataclasses.replace(batch, labels=None).keys == plain.keys  # as FSDP copies it


ORDERS = {
    "none": {},
    "shuffle": {"shuffle": True},
    "weights": {"weights": "balanced"},
    "sampler": {"sampler": torch.utils.data.RandomSampler(range(26))},
    "buckets": {"shuffle": True, "recipe": A.Recipe([A.AspectBuckets(32, 8)])},
}


@pytest.mark.parametrize("order", ORDERS)
def test_overfit_batches_gets_the_same_samples_in_every_epoch(packs, order):
    options = {"recipe": A.training(16), **ORDERS[order]}
    loader, other, fresh = (imgpack.Loader(imgpack.open(packs["lmdb"]), 3, **options) for _ in range(3))
    package = "pytorch_lightning" if order == "shuffle" else "lightning.pytorch"
    for batches in fit(loader, other, package=package, overfit_batches=2, max_epochs=3, num_sanity_val_steps=0):
        assert [batch.keys for batch in batches] == [batch.keys for batch in batches[:2]] * 3
    fresh.set_epoch(3)
    assert [batch.keys for batch in loader] == [batch.keys for batch in fresh]  # its own order is back


@pytest.mark.parametrize("steps", [1, 2])
def test_limited_epochs_get_new_orders(packs, steps):
    loaders = [imgpack.Loader(imgpack.open(packs["lmdb"]), 4, A.training(16), shuffle=True) for _ in range(2)]
    for batches in fit(*loaders, limit_train_batches=steps, limit_val_batches=steps, max_epochs=3):
        assert len({tuple(batch.keys) for batch in batches}) == len(batches) >= 3 * steps
