"""A whole run; one resumed mid-epoch; and one resumed from the default checkpoint. The loaders are made beforehand."""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import imgpack
from tests.support.trainers import BATCH, EVALUATION, TRAINING, new_model, note


class Classifier(lightning.LightningModule):
    def __init__(self, folder, name, classes):
        super().__init__()
        self.folder, self.name, self.model = folder, name, new_model(classes)

    def training_step(self, batch):
        images, labels = batch
        note(self.folder, self.name, [self.current_epoch, labels.tolist(), round(images.sum().item(), 2)])
        return torch.nn.functional.cross_entropy(self.model(images), labels)

    def validation_step(self, batch):
        note(self.folder, f"evaluated by {self.name}", [self.current_epoch, batch[1].tolist()])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(pack, folder, name, epochs, resumed=None, **saving):
    dataset = imgpack.open(pack)
    loaders = imgpack.Loader(dataset, BATCH, TRAINING, shuffle=True), imgpack.Loader(dataset, BATCH, EVALUATION)
    if name == "stock":
        loaders = [torch.utils.data.DataLoader(dataset.to_torch(TRAINING), BATCH, shuffle=True)]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    ranks = {"accelerator": "cpu", "devices": 2, "strategy": "ddp_spawn" if name == "whole" else "ddp_fork"}
    checkpoints = ModelCheckpoint(f"{folder}/{name}", "{step}", **saving)
    trainer = lightning.Trainer(max_epochs=epochs, callbacks=[checkpoints], **ranks, **quiet)
    trainer.fit(Classifier(folder, name, len(dataset.classes)), *loaders, ckpt_path=resumed and f"{folder}/{resumed}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    fit(*sys.argv[1:], "whole", 5, every_n_train_steps=2, save_top_k=-1)
    fit(*sys.argv[1:], "mid-epoch", 5, "whole/step=6.ckpt")
    fit(*sys.argv[1:], "three", 3)
    fit(*sys.argv[1:], "two more", 5, "three/step=12.ckpt")
    fit(*sys.argv[1:], "stock", 1)
