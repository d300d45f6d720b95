"""`mx.gluon`: networks as Python classes."""

from nbdl.mx.base import explain_missing as _explain_missing
from nbdl.mx.gluon import data, loss, nn, rnn, utils
from nbdl.mx.gluon.block import Block, HybridBlock, SymbolBlock
from nbdl.mx.gluon.parameter import Constant, DeferredInitializationError, Parameter, ParameterDict
from nbdl.mx.gluon.trainer import Trainer

__all__ = [
    "Block", "Constant", "DeferredInitializationError", "HybridBlock", "Parameter", "ParameterDict",
    "SymbolBlock", "Trainer", "data", "loss", "nn", "rnn", "utils",
]  # fmt: skip

_explain_missing(__name__, contrib="contrib", model_zoo="the model zoo")
