import sys

import torch
from transformers import Trainer, TrainingArguments

import imgpack
from tests.support.trainers import BATCH, EVALUATION, TRAINING, new_model, note

pack, folder = sys.argv[1:]
dataset = imgpack.open(pack)


class Classifier(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name, self.model = name, new_model(len(dataset.classes))

    def forward(self, pixel_values, labels):
        if self.training:
            note(folder, self.name, labels.tolist())
        logits = self.model(pixel_values)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


for name, checkpoint in (("whole", None), ("mid-epoch", f"{folder}/whole/checkpoint-6")):
    batches = {"per_device_train_batch_size": BATCH, "per_device_eval_batch_size": BATCH, "dataloader_num_workers": 1}
    running = {"use_cpu": True, "ddp_backend": "gloo", "report_to": [], "disable_tqdm": True}
    arguments = TrainingArguments(f"{folder}/{name}", num_train_epochs=2, save_steps=2, **batches, **running)
    trainer = Trainer(Classifier(name), arguments, train_dataset=dataset.to_torch(TRAINING, as_dict=True))
    trainer.train(resume_from_checkpoint=checkpoint)
note(folder, "evaluated", trainer.predict(dataset.to_torch(EVALUATION, as_dict=True)).label_ids.tolist())
torch.distributed.destroy_process_group()
