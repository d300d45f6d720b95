"""`gluon.rnn`: recurrent layers and cells."""

from nbdl.mx.base import explain_missing as _explain_missing
from nbdl.mx.gluon.rnn import _combined, rnn_cell, rnn_layer
from nbdl.mx.gluon.rnn._combined import *  # noqa: F403
from nbdl.mx.gluon.rnn.rnn_cell import *  # noqa: F403
from nbdl.mx.gluon.rnn.rnn_layer import *  # noqa: F403

__all__ = [*_combined.__all__, *rnn_cell.__all__, *rnn_layer.__all__]

_explain_missing(__name__)
