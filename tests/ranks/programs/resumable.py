"""A run with much that a resume could get wrong. Usage: FOLDER MODE [EPOCHS]."""

import contextlib
import random
import sys

import numpy as np

import nbdl
from nbdl import distributed, nn
from nbdl.utils.data import DataLoader, DistributedSampler, TensorDataset


def train(folder, mode, epochs=3, after_step=lambda run: None, workers=0, **options):
    nbdl.manual_seed(0)
    rank, several = (distributed.get_rank(), True) if distributed.is_initialized() else (0, False)
    data = TensorDataset(nbdl.randn(88, 12), nbdl.randint(3, (88,)))
    model = nn.Sequential(nn.Linear(12, 24), nn.BatchNorm1d(24), nn.Tanh(), nn.Dropout(0.2), nn.Linear(24, 3))
    nbdl.manual_seed(1 + rank)
    random.seed(rank)
    np.random.seed(rank)
    unnamed = np.random.default_rng(5 + rank)
    sampler = DistributedSampler(data) if several else None
    loader = DataLoader(data, 8 if several else 16, shuffle=not several, sampler=sampler, num_workers=workers)
    if mode == "hybridize":
        model.hybridize()
    if several:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = nbdl.optim.AdamW(model.parameters(), 0.02)
    scheduler = nbdl.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    history = []

    def step(x, y, updates):
        with model.no_sync() if several and not updates else contextlib.nullcontext():
            loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
        if updates:
            optimizer.step()
            optimizer.zero_grad()
        return loss

    if mode in ("compile", "static"):
        step = nbdl.compile(step, static=mode == "static")
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "history": history}
    run = nbdl.Run(folder, state, **options)
    for epoch in run.epochs(epochs):
        if several:
            sampler.set_epoch(epoch)
        if epoch:
            scheduler.step()
        shift = nbdl.randn(12) * 0.1
        run.log(lr=scheduler.get_last_lr()[0])
        with nbdl.hybrid() if mode == "hybrid" else contextlib.nullcontext():
            for i, (x, y) in run.steps(enumerate(loader)):
                noise = random.random() + np.random.normal() + unnamed.normal()
                loss = step(x + shift + 0.01 * noise, y, i % 2 == 1)
                run.log(loss=loss)
                after_step(run)
        history.append((run.mean("loss"), loss.item()))
    return model, history


if __name__ == "__main__":
    distributed.init_process_group()
    if distributed.get_world_size() == 1:
        distributed.destroy_process_group()
    train(sys.argv[1], sys.argv[2], int(sys.argv[3]), save_steps=int(sys.argv[4]) or None)
