import sys
import warnings

import torch
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration, set_seed
from torch.utils.data import DataLoader

import imgpack
from tests.support.trainers import BATCH, EVALUATION, TRAINING, new_model, note

pack, folder = sys.argv[1:]
dataset = imgpack.open(pack)
accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True))


def fit(name, resumed):
    set_seed(0)
    model, loader = new_model(len(dataset.classes)), DataLoader(dataset.to_torch(TRAINING), BATCH, True, num_workers=1)
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, total_iters=2 * len(loader))
    model, optimiser, loader, schedule = accelerator.prepare(model, optimiser, loader, schedule)
    if resumed:
        accelerator.load_state(f"{folder}/state")
    for epoch in range(resumed, 2):
        loader.set_epoch(epoch)
        for step, (images, labels) in enumerate(accelerator.skip_first_batches(loader, 2) if resumed else loader):
            note(folder, name, [epoch, labels.tolist(), schedule.get_last_lr()[0]])
            accelerator.backward(torch.nn.functional.cross_entropy(model(images), labels))
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
            if (resumed, epoch, step) == (False, 1, 1):
                accelerator.save_state(f"{folder}/state")
    accelerator.wait_for_everyone()
    accelerator.free_memory()


fit("whole", False)
fit("mid-epoch", True)
for _, labels in accelerator.prepare(DataLoader(dataset.to_torch(EVALUATION), BATCH)):
    note(folder, "evaluated", accelerator.gather_for_metrics(labels).tolist())
for ranks in ({}, {"rank": accelerator.process_index, "world_size": 2}):
    with warnings.catch_warnings(record=True) as caught:
        next(iter(imgpack.Loader(dataset, BATCH, EVALUATION, **ranks)))
    note(folder, "warned", [str(each.message) for each in caught])
accelerator.end_training()
