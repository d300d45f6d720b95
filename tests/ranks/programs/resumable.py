"""A run with much that a resume could get wrong."""

import contextlib
import importlib
import itertools
import os
import random
import signal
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
        with nbdl.no_grad():  # from the epoch's first weights and rate, as rollouts are
            shift = (nbdl.randn(12) + next(model.parameters())[0]) * scheduler.get_last_lr()[0]
        run.log(lr=scheduler.get_last_lr()[0])
        with nbdl.hybrid() if mode == "hybrid" else contextlib.nullcontext():
            for i, (x, y) in run.steps(enumerate(loader)):
                noise = random.random() + np.random.normal() + unnamed.normal()
                loss = step(x + shift + 0.01 * noise, y, i % 2 == 1)
                run.log(loss=loss)
                after_step(run)
        history.append((run.mean("loss"), loss.item()))
    return model, history


def ending(steps, seconds):
    """After so many steps, have the system end this process at any instruction within `seconds`."""
    count = itertools.count(1)
    return lambda run: next(count) == steps and signal.setitimer(signal.ITIMER_REAL, seconds)


def kill_again_and_again(folder, mode, epochs, kills):
    """Forks stand for new processes, which would spend most of their time on imports."""
    chance = random.Random(0)
    for name in "runs", "compiler.cpu.executable", "optim":
        importlib.import_module(f"nbdl.{name}")
    for attempt in range(kills + 1):
        end = ending(chance.randint(1, 3) * (attempt < kills), chance.uniform(1e-5, 4e-3))
        if not (child := os.fork()):
            train(folder, mode, epochs, end, save_steps=1 if attempt < kills else None)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def on_ranks(folder, mode, epochs, how="", step="0"):
    distributed.init_process_group()

    def after_step(run):
        if how and run.step == int(step) and distributed.get_rank() == 1:
            signal.raise_signal(getattr(signal, how))

    model, _ = train(folder, mode, epochs, after_step, save_steps=4)
    nbdl.save(model.state_dict(), f"{folder}.{distributed.get_rank()}")


if __name__ == "__main__":
    what, folder, mode, epochs, *more = sys.argv[1:]
    if what == "kills":
        kill_again_and_again(folder, mode, int(epochs), int(*more))
    else:
        on_ranks(folder, mode, int(epochs), *more)
