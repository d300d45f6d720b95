"""`mx.optimizer`."""

from nbdl.mx.base import explain_missing as _explain_missing
from nbdl.mx.optimizer._formulas import (
    DCASGD,
    FTML,
    LAMB,
    NAG,
    SGD,
    SGLD,
    AdaDelta,
    AdaGrad,
    Adam,
    Adamax,
    Ftrl,
    Nadam,
    RMSProp,
    Signum,
)
from nbdl.mx.optimizer._updater import Updater, get_updater
from nbdl.mx.optimizer.optimizer import Optimizer, create, register

__all__ = [
    "DCASGD", "FTML", "LAMB", "NAG", "SGD", "SGLD", "AdaDelta", "AdaGrad", "Adam", "Adamax", "Ftrl", "Nadam",
    "Optimizer", "RMSProp", "Signum", "Updater", "create", "get_updater", "register",
]  # fmt: skip

register(SGD, "ccsgd")
_explain_missing(__name__, contrib="contrib")
