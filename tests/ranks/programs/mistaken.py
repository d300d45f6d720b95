"""Three ranks make mistakes that they can go on after, and store the errors."""

import copy
import datetime
import json
from pathlib import Path

import nbdl
from nbdl import distributed, nn
from nbdl.nn.parallel import DistributedDataParallel

distributed.init_process_group()
rank, found = distributed.get_rank(), {}
pair = distributed.new_group([0, 2])


def attempt(function):
    try:
        found[function.__name__] = repr(function())
    except (RuntimeError, ValueError, IndexError) as failure:
        found[function.__name__] = f"{type(failure).__name__}: {failure}"


@attempt
def models():
    DistributedDataParallel(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 3 if rank == 2 else 2)))


@attempt
def layers():
    DistributedDataParallel(nn.Sequential(*[nn.Linear(4, 4) for _ in range(1 + (rank == 1))]))


@attempt
def shapes():
    distributed.all_reduce(nbdl.ones(2 + (rank == 1)))


@attempt
def steps():
    model = DistributedDataParallel(nn.Linear(2, 2))
    for _ in range(3 if rank == 0 else 2):
        model(nbdl.ones(2)).sum().backward()  # one too many
    distributed.barrier()  # too soon


@attempt
def subgroup():
    distributed.all_reduce(x := nbdl.full((2, 2), rank + 1.0).t(), distributed.ReduceOp.AVG, pair)
    distributed.broadcast(x[:, 0].mul_(rank + 1), 2, pair)
    return x.tolist()


@attempt
def alone():
    model = DistributedDataParallel(nn.BatchNorm1d(2))
    twin = copy.deepcopy(model)
    twin(nbdl.eye(2) * rank).mul(rank).sum().backward()
    if rank == 0:
        model.eval()(nbdl.eye(2))
        model.module(nbdl.eye(2)).sum().backward()
    return twin.module.bias.grad.tolist()


@attempt
def failed_check():
    total = nbdl.ones(1)

    @nbdl.compile
    def step(index):
        distributed.all_reduce(total.mul_(1))
        return (total * 2)[index]

    for index in 0, 0, 0, 5 * (rank == 1):
        try:
            step(nbdl.tensor([index]))
        except IndexError:
            found["raised"] = True
    distributed.barrier()
    return total.item()


@attempt
def message():
    if rank == 0:
        distributed.send(nbdl.ones(3), 1)
        distributed.send(nbdl.ones(2, dtype=nbdl.int32), 2)
    else:
        distributed.recv(nbdl.ones(2), 0)


@attempt
def late():
    slow = distributed.new_group(timeout=datetime.timedelta(seconds=0.05))
    if rank == 0:
        try:
            distributed.barrier(slow)
        finally:
            distributed.barrier()
    else:
        distributed.barrier()


@attempt
def ended():
    if rank == 0:
        distributed.all_reduce(nbdl.ones(1))


Path(f"{rank}.json").write_text(json.dumps(found))
