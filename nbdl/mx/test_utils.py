"""The helpers of MXNet's own tests that its tutorials use too."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from nbdl.mx.base import explain_missing
from nbdl.mx.context import current_context as default_context
from nbdl.mx.context import num_gpus
from nbdl.mx.gluon import utils
from nbdl.mx.gluon.data.vision import MNIST

__all__ = [
    "almost_equal",
    "assert_almost_equal",
    "default_context",
    "download",
    "get_mnist",
    "list_gpus",
    "same",
]

same = np.array_equal


def list_gpus() -> range:
    return range(num_gpus())


def almost_equal(a: Any, b: Any, rtol: Any = None, atol: Any = None, equal_nan: bool = False) -> bool:
    return np.allclose(np.asarray(a), np.asarray(b), rtol or 1e-4, atol or 1e-5, equal_nan)


def assert_almost_equal(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, names: Any = ("a", "b"), equal_nan: bool = False
) -> None:
    np.testing.assert_allclose(
        np.asarray(a), np.asarray(b), rtol or 1e-4, atol or 1e-5, equal_nan, " and ".join(names)
    )


def download(
    url: str, fname: str | None = None, dirname: str = "", overwrite: bool = False, retries: int = 5
) -> str:
    return utils.download(
        url, os.path.join(dirname, fname or url.rpartition("/")[2]), overwrite, retries=retries
    )


def get_mnist(path: str | None = None) -> dict[str, np.ndarray]:
    """Images of (count, 1, 28, 28) from 0 to 1, and labels, under `train_data`, `test_label` and so on."""
    found = {}
    for split in ("train", "test"):
        images, labels = MNIST(path, split == "train")[:]
        found[f"{split}_data"] = images.asnumpy().reshape(-1, 1, 28, 28) / np.float32(255)
        found[f"{split}_label"] = labels.astype(np.int8)
    return found


explain_missing(__name__)
