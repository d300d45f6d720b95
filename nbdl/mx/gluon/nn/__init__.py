"""`gluon.nn`: layers."""

from nbdl.mx.base import explain_missing as _explain_missing
from nbdl.mx.gluon.block import Block, HybridBlock, SymbolBlock
from nbdl.mx.gluon.nn import activations, basic_layers, conv_layers
from nbdl.mx.gluon.nn.activations import *  # noqa: F403
from nbdl.mx.gluon.nn.basic_layers import *  # noqa: F403
from nbdl.mx.gluon.nn.conv_layers import *  # noqa: F403

__all__ = ["Block", "HybridBlock", "SymbolBlock"]
__all__ += [*activations.__all__, *basic_layers.__all__, *conv_layers.__all__]

_explain_missing(__name__)
