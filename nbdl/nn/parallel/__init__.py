"""Training one model in several processes."""

from nbdl.nn.parallel._batchnorm import SyncBatchNorm
from nbdl.nn.parallel.data_parallel import DataParallel
from nbdl.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel", "SyncBatchNorm"]
