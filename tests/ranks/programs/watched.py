"""Two ranks train with the doctor watching, soundly and not, and store what it found."""

import contextlib
import json
from pathlib import Path

import nbdl
from nbdl import distributed, nn
from nbdl.nn.parallel import DistributedDataParallel


def train(mode, fault=None):
    nbdl.manual_seed(0)
    norm = nn.SyncBatchNorm(16) if mode == "eager" else nn.BatchNorm1d(16)
    model = DistributedDataParallel(nn.Sequential(nn.Linear(6, 16), norm, nn.ReLU(), nn.Linear(16, 1)))
    optimizer = nbdl.optim.SGD(model.parameters(), 0.05)
    nbdl.manual_seed(1 + rank)

    def step(x, floor):
        if fault != "uncleared":
            optimizer.zero_grad()
        loss = (model(x) - x[:, :1]).square().mean()
        loss = (loss + floor).sqrt()  # the NaN is born here
        loss.backward()
        optimizer.step()
        distributed.all_reduce(shown := loss.detach().clone(), distributed.ReduceOp.AVG)
        return shown

    step = nbdl.compile(step, disable=mode != "compile")
    with nbdl.hybrid() if mode == "hybrid" else contextlib.nullcontext():
        run = nbdl.Run(progress=False)
        for i in run.steps(24):
            floor = nbdl.tensor(-100.0 if fault in ("nan", "shared") and (rank, i) == (1, 17) else 1.0)
            if fault == "shared":
                distributed.all_reduce(floor)
            run.log(loss=step(nbdl.randn(16, 6), floor))
    return nbdl.cat([each.flatten() for each in model.parameters()])


distributed.init_process_group()
rank, found = distributed.get_rank(), {}
for mode, faults in {"eager": ["nan"], "compile": ["uncleared", "nan", "shared"], "hybrid": []}.items():
    for fault in None, *faults:
        with nbdl.watch() as watching:
            weights = train(mode, fault)
        found[f"{mode} {fault}"] = [
            [each.kind, each.sites[0].text.strip(), each.message] for each in watching.findings
        ]
        assert fault or mode == "hybrid" or nbdl.equal(weights, train(mode))
Path(f"{rank}.json").write_text(json.dumps(found))
