"""Writing a model as an ONNX file, with the arguments of `torch.onnx.export`."""

from nbdl.onnx._export import TrainingMode, export
from nbdl.onnx._inputs import Dim
from nbdl.onnx._program import ONNXProgram
from nbdl.onnx._tape import is_in_onnx_export

__all__ = ["Dim", "ONNXProgram", "TrainingMode", "export", "is_in_onnx_export"]
