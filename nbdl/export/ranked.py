"""The code that `--distributed` adds to a script. `{0}` is the name of the framework."""

HELPERS = {
    "sharded": '''
class SharedSampler(DistributedSampler):
    """Deals out to the ranks the order that another sampler gives on rank 0."""

    def __init__(self, sampler, drop_last):
        super().__init__(sampler, shuffle=False, drop_last=drop_last)
        self.sampler = sampler

    def __iter__(self):
        orders = [list(self.sampler)]
        distributed.broadcast_object_list(orders)
        yield from (orders[0][position] for position in super().__iter__())


def sharded(loader):
    """A loader of this rank's share of each of the batches."""
    ranks = distributed.get_world_size()
    if not loader.batch_size or loader.batch_size % ranks:
        raise ValueError(f"{ranks} ranks cannot share batches of {loader.batch_size}")
    return type(loader)(
        loader.dataset,
        batch_size=loader.batch_size // ranks,
        sampler=SharedSampler(loader.sampler, loader.drop_last),
        drop_last=loader.drop_last,
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
        worker_init_fn=loader.worker_init_fn,
        pin_memory=loader.pin_memory,
        generator=loader.generator,
    )
''',
    "parallel": '''
@functools.cache
def parallel(model):
    """The model, with gradients that are averaged over the ranks."""
    return DistributedDataParallel(model)
''',
    "averaged": '''
def averaged(loss):
    """The whole batch's loss, with the gradient of this rank's share."""
    total = loss.detach().clone()
    distributed.all_reduce(total)
    return loss - loss.detach() + total / distributed.get_world_size()
''',
    "summed": '''
def summed(count):
    """A count over the whole batch, from that over this rank's share."""
    counts = [None] * distributed.get_world_size()
    distributed.all_gather_object(counts, count.detach().cpu() if hasattr(count, "detach") else count)
    return sum(counts)
''',
}
IMPORTS = """import functools
import os
import sys
import {0}
from {0} import distributed
from {0}.nn.parallel import DistributedDataParallel
from {0}.utils.data import DistributedSampler"""
START = """distributed.init_process_group()
if distributed.get_rank() > 0:
    sys.stdout = open(os.devnull, "w")  # Only rank 0 prints."""
GPU = """if {0}.cuda.is_available():
    {0}.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))"""
SEED = """seeds = [{0}.seed()]  # so that the ranks make and split their data alike
distributed.broadcast_object_list(seeds)
{0}.manual_seed(seeds[0])"""
