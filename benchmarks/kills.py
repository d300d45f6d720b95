"""Kill a run at random moments, resume it, and compare its weights: `python -m benchmarks.kills`.

Each trial is a new run, which gets SIGKILL once. It saves at every step, so many kills fall inside a save.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbdl
from nbdl import distributed, nn
from nbdl.utils.data import DataLoader, DistributedSampler, TensorDataset

EPOCHS, SAMPLES, BATCH = 3, 500, 32
STEPS = EPOCHS * -(-SAMPLES // BATCH)


def _train(folder: Path, mode: str) -> None:
    distributed.init_process_group()
    rank, size = distributed.get_rank(), distributed.get_world_size()
    Path(f"{folder}.{rank}").write_text(str(os.getpid()))
    nbdl.manual_seed(0)
    data = TensorDataset(nbdl.randn(SAMPLES, 1, 12, 12), nbdl.randint(10, (SAMPLES,)))
    sampler = DistributedSampler(data) if size > 1 else None
    loader = DataLoader(data, BATCH // size, shuffle=size == 1, sampler=sampler)
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(
            *(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(400, 10)),
        )
    )
    nbdl.manual_seed(1 + rank)
    optimizer = nbdl.optim.Adam(model.parameters())
    scheduler = nbdl.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, STEPS)

    def step(x: nbdl.Tensor, y: nbdl.Tensor) -> nbdl.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x + 0.1 * nbdl.randn_like(x)), y)
        loss.backward()
        optimizer.step()
        return loss

    take = nbdl.compile(step, disable=mode != "compile")
    run = nbdl.Run(folder, {"model": model, "optimizer": optimizer, "scheduler": scheduler}, save_steps=1)
    with nbdl.hybrid() if mode == "hybrid" else contextlib.nullcontext():
        for epoch in run.epochs(EPOCHS):
            if sampler is not None:
                sampler.set_epoch(epoch)
            for x, y in run.steps(loader):
                run.log(loss=take(x, y))
                scheduler.step()


def _steps_logged(folder: Path) -> int:
    metrics = folder / "metrics.jsonl"
    return metrics.read_bytes().count(b"\n") if metrics.exists() else 0


def _trial(folder: Path, options: argparse.Namespace, chance: random.Random | None) -> dict[str, nbdl.Tensor]:
    line = [sys.executable, "-m", "nbdl", "run", "-n", str(options.ranks), __file__]
    line += ["--mode", options.mode, "--train-in", str(folder)]
    if chance is not None:
        job = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        due = chance.randrange(1, STEPS - 8)
        while _steps_logged(folder) < due and job.poll() is None:
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.01))
        os.kill(int(Path(f"{folder}.{chance.randrange(options.ranks)}").read_text()), signal.SIGKILL)
        assert job.wait(), "the run ended before it was killed"
        print(_steps_logged(folder), end=" ", flush=True)
    done = subprocess.run(line, capture_output=True, text=True)
    assert not done.returncode and "Warning" not in done.stderr, done.stderr
    assert _steps_logged(folder) == STEPS
    return nbdl.load(folder / "checkpoint.safetensors")["state"]["model"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--ranks", type=int, default=1, choices=[1, 2, 4])
    parser.add_argument("--mode", default="compile", choices=["eager", "compile", "hybrid"])
    parser.add_argument("--train-in", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train_in:
        return _train(options.train_in, options.mode)
    with tempfile.TemporaryDirectory() as root:
        expected, same = _trial(Path(root, "whole"), options, None), 0
        print(f"Killed after these of {STEPS} steps:", end=" ")
        for trial in range(options.kills):
            got = _trial(Path(root, f"trial{trial}"), options, random.Random())
            same += all(nbdl.equal(got[name], expected[name]) for name in expected)
    print(f"\n{same} of {options.kills} resumed to the same bits")
    sys.exit(same != options.kills)


if __name__ == "__main__":
    main()
