"""Two one-thread ranks against one, in nbdl and in PyTorch's DDP on gloo: `python -m benchmarks.scaling`.

In each round of one job, rank 0 trains alone while the others sleep, and then all train together. So a ratio
compares moments that lie close together, on a machine whose speed drifts.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from benchmarks.contenders import KEEP_MEMORY, _adam, _module, _plain_step, _repeat, _takes_images
from benchmarks.models import find_model

CONTENDERS = ("nbdl-compile", "nbdl-eager", "torch-tuned")
TURN_SECONDS = 0.1


def _measure(contender: str, options: argparse.Namespace) -> None:
    framework: Any = importlib.import_module(contender.partition("-")[0])
    model, tuned, distributed = find_model(options.model), contender == "torch-tuned", framework.distributed
    framework.set_num_threads(1)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if hasattr(os, "sched_setaffinity") and len(cores := sorted(os.sched_getaffinity(0))) >= size:
        os.sched_setaffinity(0, [cores[rank]])
    distributed.init_process_group("gloo", (options.folder / contender).as_uri(), rank=rank, world_size=size)
    if tuned:
        framework.set_flush_denormal(True)

    def trainer(together: bool, shares: int) -> Any:
        module, x, y = _module(framework, model, tuned and _takes_images(model))
        if together:
            module = framework.nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
        step = _plain_step(framework, module, _adam(framework, module, fused=True))
        step = framework.compile(step) if contender == "nbdl-compile" else step
        x, y = (each.chunk(shares)[rank % shares].clone() for each in (x, y))
        return lambda steps: _repeat(step, x, y, steps)

    trainers = {"alone": trainer(False, 1), "split": trainer(True, size), "each": trainer(True, 1)}
    trainers["silent"] = trainer(False, size)
    losses = framework.tensor([train(5) for train in trainers.values()])
    distributed.all_reduce(losses)
    assert abs(losses[1] / losses[0] - 1) < 1e-4 or options.model == "resnet18", "the ranks train otherwise"
    began = perf_counter()
    trainers["alone"](2)
    distributed.broadcast(steps := framework.tensor(int(2 * TURN_SECONDS / (perf_counter() - began)) + 1), 0)
    times: dict[str, list[float]] = {name: [] for name in trainers}
    for _ in range(options.rounds):
        for name, train in trainers.items():
            distributed.barrier()
            if rank == 0 or name != "alone":
                train(1)
                began = perf_counter()
                train(int(steps))
                if name == "silent":
                    distributed.barrier()
                times[name].append((perf_counter() - began) / int(steps))
    if rank == 0:
        (options.folder / "times").write_text(json.dumps(times))
    distributed.destroy_process_group()


def _launch(contender: str, options: argparse.Namespace, folder: str) -> dict[str, list[float]]:
    script = [__file__, *sys.argv[1:], "--as-rank-of", contender, "--folder", folder]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).parent.parent)}
    if contender.startswith("nbdl"):
        line = [sys.executable, "-m", "nbdl", "run", "-n", str(options.ranks), *script]
        jobs = [subprocess.Popen(line, env=environment)]
    else:
        environment |= {**KEEP_MEMORY, "WORLD_SIZE": str(options.ranks)}
        environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        jobs = [
            subprocess.Popen([sys.executable, *script], env={**environment, "RANK": str(rank)})
            for rank in range(options.ranks)
        ]
    if any([job.wait() for job in jobs]):
        sys.exit(f"{contender} failed")
    return json.loads(Path(folder, "times").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="cnn")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--as-rank-of", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank_of:
        return _measure(options.as_rank_of, options)
    print(
        f"| {options.model} | One rank, ms | {options.ranks} ranks, ms | Times as fast | With no exchange "
        "| With a whole batch each |"
    )
    print("| --- |" + " ---: |" * 5)
    with tempfile.TemporaryDirectory() as folder:
        for contender in options.contenders:
            times = _launch(contender, options, folder)
            gains = [
                scale * median(one / many for one, many in zip(times["alone"], times[name], strict=True))
                for name, scale in (("split", 1), ("silent", 1), ("each", options.ranks))
            ]
            figures = [1e3 * median(times["alone"]), 1e3 * median(times["split"]), *gains]
            print(f"| {contender} |" + "".join(f" {figure:.2f} |" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
