"""The same training steps on a GPU. It needs only NumPy, CuPy and a CUDA build of torch."""
