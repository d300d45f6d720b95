"""`mx.npx`: the operators that NumPy lacks, and the switch that makes Gluon give `mx.np`'s arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nbdl.mx import ndarray as nd
from nbdl.mx import random
from nbdl.mx._modes import modes
from nbdl.mx.base import explain_missing, left_out
from nbdl.mx.context import Context, cpu, current_context, gpu, num_gpus
from nbdl.mx.ndarray import load, save, waitall
from nbdl.mx.numpy import ndarray
from nbdl.mx.random import seed

__all__ = [
    "Context", "cpu", "current_context", "gpu", "is_np_array", "is_np_shape", "load", "num_gpus", "random",
    "reset_np", "save", "seed", "set_np", "waitall",
]  # fmt: skip

_SAME = """batch_dot erf erfinv gamma gammaln gather_nd log_softmax one_hot pick relu reshape_like shape_array
sigmoid slice slice_axis smooth_l1 softmax stop_gradient topk"""
_OPERATORS = {
    **{name: name for name in _SAME.split()},
    "activation": "Activation", "batch_flatten": "Flatten", "batch_norm": "BatchNorm",
    "convolution": "Convolution", "deconvolution": "Deconvolution", "dropout": "Dropout",
    "embedding": "Embedding", "fully_connected": "FullyConnected", "layer_norm": "LayerNorm",
    "leaky_relu": "LeakyReLU", "pooling": "Pooling", "rnn": "RNN", "sequence_mask": "SequenceMask",
}  # fmt: skip
__all__ += list(_OPERATORS)
globals().update({name: getattr(nd, operator) for name, operator in _OPERATORS.items()})


def set_np(shape: bool = True, array: bool = True) -> None:
    """From now on this thread's parameters, batches and loaded files are `mx.np`'s arrays."""
    if shape != array:
        raise left_out("NumPy's shapes without its arrays")
    modes.array_class = ndarray if array else None


def reset_np() -> None:
    set_np(False, False)


def is_np_array() -> bool:
    return modes.array_class is not None


is_np_shape = is_np_array

explain_missing(__name__)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
