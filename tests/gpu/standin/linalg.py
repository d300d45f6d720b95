"""`cupy.linalg`."""

__all__ = []
