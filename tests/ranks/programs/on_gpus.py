"""Two ranks, each with a GPU of the stand-in, check themselves. Usage: FOLDER."""

import os
import sys

import nbdl
from nbdl import distributed, nn
from nbdl.distributed import ReduceOp
from nbdl.nn.parallel import DistributedDataParallel
from tests.gpu import standin


class Crash(Exception):
    pass


def collectives(rank, group):
    def mine(dtype=nbdl.float32):
        return (nbdl.arange(4).view(2, 2) + rank).to("cuda", dtype).t()

    for dtype in nbdl.float32, nbdl.float64, nbdl.float16, nbdl.bfloat16, nbdl.int16, nbdl.int64, nbdl.uint8:
        distributed.all_reduce(x := mine(dtype), group=group)
        assert x.tolist() == [[1, 5], [3, 7]], (dtype, x)
    for op, dtype, expected in [
        (ReduceOp.AVG, nbdl.float16, [[0.5, 2.5], [1.5, 3.5]]),
        (ReduceOp.PRODUCT, nbdl.float32, [[0, 6], [2, 12]]),
        (ReduceOp.MIN, nbdl.bool, [[False, True], [True, True]]),
        (ReduceOp.BXOR, nbdl.int32, [[1, 1], [3, 7]]),
    ]:
        distributed.all_reduce(x := mine(dtype), op, group)
        assert x.tolist() == expected, (op, x)
    distributed.broadcast(x := mine(), 1, group)
    assert x.tolist() == [[1, 3], [2, 4]]
    distributed.all_gather_into_tensor(x := nbdl.empty(4, 2, device="cuda"), mine(), group)
    assert x.tolist() == [[0, 2], [1, 3], [1, 3], [2, 4]]
    distributed.all_gather(parts := [mine(), mine()], mine(), group)
    assert nbdl.cat(parts).tolist() == x.tolist()
    distributed.reduce_scatter_tensor(part := nbdl.empty(2, device="cuda"), mine(), group=group)
    assert part.tolist() == [[1, 5], [3, 7]][rank]


def train(rank, device, group=None, dropout=0.0, folder=None, crash_at=None):
    nbdl.manual_seed(rank)
    layers = nn.Linear(40, 900), nn.BatchNorm1d(900), nn.Dropout(dropout), nn.Linear(900, 2)
    net = nn.Sequential(*layers).to(device)
    model = DistributedDataParallel(net, [rank] if device == "cuda" else None, process_group=group)
    optimizer = nbdl.optim.SGD(model.parameters(), 0.001, momentum=0.9)
    kept = [nbdl.ones(1, device=device)]
    run = nbdl.Run(folder, {"model": model, "optimizer": optimizer, "kept": kept}, save_steps=1)
    for step in run.steps(3):
        if step == crash_at:
            raise Crash
        optimizer.zero_grad()
        model(nbdl.randn(4, 40)).square().mean().backward()
        optimizer.step()
    assert kept[0].device == net[0].weight.device
    return {name: each.cpu() for name, each in net.state_dict().items()}


with standin.installed() as machine:
    rank = int(os.environ["LOCAL_RANK"])
    distributed.init_process_group("nccl")
    try:
        distributed.all_reduce(nbdl.ones(1, device="cuda"))
        sys.exit("two ranks shared a GPU")
    except distributed.DistError as failure:
        assert "set_device" in str(failure)
    nbdl.cuda.set_device(rank)
    hosts = distributed.new_group(backend="gloo")
    assert machine.counted(lambda: collectives(rank, None))["collectives"] == 12
    assert machine.counted(lambda: collectives(rank, hosts))["collectives"] == 0

    expected = train(rank, "cpu")
    for group in None, hosts:
        nbdl.testing.assert_close(train(rank, "cuda", group), expected, rtol=1e-4, atol=1e-5)
    model = DistributedDataParallel(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).cuda())
    counts = machine.counted(model(nbdl.ones(2, device="cuda")).sum().backward)
    assert (counts["collectives"], counts["downloads"], counts["waits"]) == (1, 0, 0), counts

    try:
        train(rank, "cuda", None, 0.5, sys.argv[1], 2)
    except Crash:
        resumed = train(rank, "cuda", None, 0.5, sys.argv[1])
    nbdl.testing.assert_close(resumed, train(rank, "cuda", None, 0.5), rtol=0, atol=0)
    print("checked")
