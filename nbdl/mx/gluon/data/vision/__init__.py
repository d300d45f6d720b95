"""`gluon.data.vision`: image datasets and transforms."""

from nbdl.mx.base import explain_missing as _explain_missing
from nbdl.mx.gluon.data.vision import datasets, transforms
from nbdl.mx.gluon.data.vision.datasets import CIFAR10, CIFAR100, MNIST, FashionMNIST, ImageFolderDataset

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset", "datasets", "transforms"]

_explain_missing(__name__, ImageRecordDataset="RecordIO")
