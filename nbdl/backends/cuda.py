"""cuBLAS's flags."""

from nbdl.base import gpu
from nbdl.base.errors import error
from nbdl.base.settings import settings

__all__ = ["is_built", "matmul"]


class _Matmul:
    """Two more spellings of `set_float32_matmul_precision`. 16-bit products always add in float32."""

    allow_fp16_reduced_precision_reduction = allow_bf16_reduced_precision_reduction = True
    _asked = False

    @property
    def allow_tf32(self) -> bool:
        return settings.tf32

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        settings.matmul_precision = "high" if allowed else "highest"

    @property
    def fp32_precision(self) -> str:
        return "tf32" if settings.tf32 else "ieee" if self._asked else "none"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        if precision not in ("none", "ieee", "tf32"):
            raise error(RuntimeError, f"expected a precision of 'ieee', 'tf32' or 'none', got {precision!r}")
        self.allow_tf32, self._asked = precision == "tf32", precision != "none"


matmul = _Matmul()


def is_built() -> bool:
    """Whether a GPU can be used."""
    return gpu.problem() is None
