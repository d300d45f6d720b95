"""A PyTorch program that uses every call, and stores what each rank got. Usage: INIT_METHOD."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.data.distributed import DistributedSampler

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", sys.argv[1], rank=rank, world_size=size)
found = {"place": [int(os.environ["LOCAL_RANK"]), dist.get_rank(), dist.get_world_size()]}


def mine(*shape, dtype=torch.float32):
    return (torch.arange(torch.Size(shape).numel()).reshape(shape) * (rank + 1) % 7 + rank).to(dtype)


def keep(name, *tensors):
    found[name] = [number for each in tensors for number in each.detach().double().flatten().tolist()]


def blanks(*shape):
    return [torch.zeros(shape) for _ in range(size)]


def collectives():
    for op in "SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR":
        dist.all_reduce(x := mine(5, dtype=torch.int64), getattr(dist.ReduceOp, op))
        keep(op, x)
    for dtype in torch.float16, torch.bfloat16, torch.float64, torch.uint8, torch.int32, torch.bool:
        dist.all_reduce(x := mine(2, 3, dtype=dtype), dist.ReduceOp.MAX)
        keep(str(dtype), x)
    dist.all_reduce(x := torch.tensor(rank + 0.5), async_op=True).wait()
    keep("scalar", x)
    dist.reduce(x := mine(4), dst=1)
    keep("reduce", x * (rank == 1))
    dist.broadcast(x := mine(2, 2), src=1)
    keep("broadcast", x)
    dist.all_gather(parts := blanks(3), mine(3))
    keep("all_gather", *parts)
    dist.all_gather_into_tensor(x := torch.zeros(size * 2, 2), mine(2, 2))
    keep("all_gather_into_tensor", x)
    parts = blanks(3)
    dist.gather(mine(3), parts if rank == 1 else None, dst=1)
    keep("gather", *parts)
    dist.scatter(x := torch.zeros(2), list(mine(size, 2)) if rank == 0 else None)
    keep("scatter", x)
    dist.reduce_scatter_tensor(x := torch.zeros(2), mine(size * 2))
    keep("reduce_scatter_tensor", x)
    dist.reduce_scatter(x := torch.zeros(2), list(mine(size, 2)))
    keep("reduce_scatter", x)
    dist.all_to_all_single(x := torch.zeros(size * (rank + 1)), mine(3), [rank + 1] * size, [1, 2])
    keep("all_to_all_single", x)

    dist.all_gather_object(objects := [None] * size, {"rank": rank})
    dist.broadcast_object_list(shared := [rank, "a" * rank], src=1)
    dist.scatter_object_list(one := [None], [5, 6] if rank == 0 else None)
    gathered = [0] * size
    dist.gather_object(rank + 7, gathered if rank == 0 else None)
    found["objects"] = [objects[1]["rank"], shared[0], len(shared[1]), *one, *gathered]

    x = mine(3)
    found["sender"] = [dist.send(x, 1) or 0 if rank == 0 else dist.recv(x)]
    works = [dist.isend(mine(2), 1 - rank, tag=3), dist.irecv(y := torch.zeros(2), 1 - rank, tag=3)]
    for work in works:
        work.wait()
    keep("messages", x, y)
    last = dist.new_group([1])
    found["group"] = [dist.get_rank(last), dist.get_world_size(last)]
    dist.barrier()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))
        self.sometimes, self.never = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x, further):
        out = self.body(x)
        return {"logits": self.sometimes(out) if further else out}


def training():
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(50, 6), torch.randint(3, (50,)))
    torch.manual_seed(rank + 1)
    model = DDP(Net(), find_unused_parameters=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.01)
    sampler = DistributedSampler(data)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for i, (x, y) in enumerate(DataLoader(data, 5, sampler=sampler)):
            optimizer.zero_grad()
            with model.no_sync():
                model(x.flip(1), False)["logits"].square().mean().backward()
            nn.functional.cross_entropy(model(x, i % 3 == rank)["logits"], y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    with torch.no_grad():
        keep("evaluated", model.eval()(data[:4][0], True)["logits"])
    keep("trained", *model.state_dict().values())
    found["keys"] = [sum(key.startswith("module.") for key in model.state_dict())]

    for by_all in True, False:
        model = DDP(nn.Linear(6, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with model.join(divide_by_initial_world_size=by_all):
            for x in data[: 6 + 6 * rank][0].split(3):
                optimizer.zero_grad()
                model(x + rank).square().mean().backward()
                optimizer.step()
        keep(f"joined {by_all}", *model.parameters())


collectives()
training()
dist.destroy_process_group()
Path(f"{rank}.json").write_text(json.dumps(found))
