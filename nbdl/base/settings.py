"""Switches that choose among a GPU's kernels. On the CPU they change nothing."""

from __future__ import annotations


class _Settings:
    deterministic = False
    """Whether scatters must do without atomic additions, whose order varies from run to run."""
    matmul_precision = "highest"

    @property
    def tf32(self) -> bool:
        """Whether float32 products may round their factors to TF32's 10 bits."""
        return self.matmul_precision != "highest"


settings = _Settings()
