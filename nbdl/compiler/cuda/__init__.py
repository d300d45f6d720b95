"""Generating and running CUDA code. Only `executable` and `program` need CuPy, and nothing needs LLVM."""
