"""The same global batches on any number of ranks, in every way of running a step. Usage: FILE."""

import contextlib
import sys
import warnings

import nbdl
from nbdl import distributed, nn
from nbdl.nn.parallel import DistributedDataParallel

MODES = ("eager", "compile", "static", "hybrid", "hybridize", "norm", "messages")
STEPS, BATCH = 12, 16


def train(mode):
    several = distributed.is_initialized()
    rank, size = (distributed.get_rank(), distributed.get_world_size()) if several else (0, 1)
    nbdl.manual_seed(0)
    images, labels = nbdl.randn(STEPS, BATCH, 1, 6, 6) + 3 * (mode == "norm"), nbdl.randint(4, (STEPS, BATCH))
    nbdl.manual_seed(1 + rank)
    # The first weight is large enough for a message of its own.
    first = [nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4)] if mode == "norm" else []
    layers = nn.Flatten(), nn.Linear(144 if first else 36, 1000), nn.Tanh(), nn.Linear(1000, 4)
    model = net = nn.Sequential(*first, *layers)
    if mode == "hybridize":
        net.hybridize()
    if several and mode == "messages":  # as between machines
        group = distributed.new_group()
        group._channel.shared = lambda: None
        model = DistributedDataParallel(net, process_group=group, bucket_cap_mb=0.15)
    elif several:
        model = DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(net))
    optimizer = nbdl.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    if mode in ("compile", "static"):
        step = nbdl.compile(step, static=mode == "static", fullgraph=True)
    with nbdl.hybrid() if mode == "hybrid" else contextlib.nullcontext() as block:
        for x, y in zip(images, labels, strict=True):
            step(x[rank::size].clone(), y[rank::size].clone())
    if several and mode in ("compile", "static", "hybrid"):
        assert (block or step).stats.native_calls >= 2 * (STEPS - 2), (block or step).stats
        (split,) = nbdl.explain(block or step).splits
        assert "other ranks" in split.cause and split.site.text.strip() == "loss.backward()"
        # Little more than a loss and four gradients: the activations are not stored for a second pass.
        assert all(sum(each.tape.wanted) <= 8 for each in (block or step).history.programs)
    return net.state_dict()


if __name__ == "__main__":
    warnings.simplefilter("error")
    distributed.init_process_group()
    every = [None] * distributed.get_world_size()
    distributed.all_gather_object(every, {mode: train(mode) for mode in sys.argv[2:]})
    if distributed.get_rank() == 0:
        nbdl.save(every, sys.argv[1])
