"""Trains a tiny network with Lightning: lightning_fit.py FOLDER. It knows nothing of Weir."""

import json
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import DeviceStatsMonitor
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.utils.data import DataLoader


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Dropout(0.1), torch.nn.Linear(1024, 256)
        )
        self.losses = []

    def training_step(self, batch):
        loss = (self.net(batch) - batch).square().mean()
        self.losses.append(loss.detach())
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


folder = Path(sys.argv[1])
lightning.seed_everything(0)
model = Autoencoder()
trainer = lightning.Trainer(
    devices=1,
    max_epochs=2,
    precision="bf16-mixed",
    deterministic=True,
    logger=CSVLogger(folder),
    log_every_n_steps=1,
    callbacks=[DeviceStatsMonitor()],
    plugins=[LightningEnvironment()],
    enable_progress_bar=False,
)
trainer.fit(model, DataLoader(torch.randn(128, 256), batch_size=32, shuffle=True, pin_memory=True))
answer = {
    "backend": torch.cuda.get_allocator_backend(),
    "device": model.losses[0].device.type,
    "losses": [loss.item() for loss in model.losses],
    "weights": [parameter.double().sum().item() for parameter in model.parameters()],
}
(folder / "answer.json").write_text(json.dumps(answer))
