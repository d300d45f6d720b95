"""`gluon.data`: datasets, samplers and the loader."""

from nbdl.mx.base import explain_missing as _explain_missing
from nbdl.mx.gluon.data import dataset, sampler, vision
from nbdl.mx.gluon.data.dataloader import DataLoader
from nbdl.mx.gluon.data.dataset import *  # noqa: F403
from nbdl.mx.gluon.data.sampler import *  # noqa: F403

__all__ = ["DataLoader", "vision"]
__all__ += [*dataset.__all__, *sampler.__all__]

_explain_missing(__name__, RecordFileDataset="RecordIO")
