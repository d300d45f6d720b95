"""What the launcher that started this process has said about it, which is known before MPI is."""

from __future__ import annotations

import os
from typing import NamedTuple

TERMINALS = "NBDL_TERMINALS"
"""Set by `nbdl run -n`: which of stdout and stderr end in a terminal, behind the launcher's pipes."""

# Open MPI, MPICH and its relatives, and Slurm, last because mpiexec often runs inside one of its steps.
_NAMES = (
    (
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""),
)


class Place(NamedTuple):
    rank: int
    size: int
    local_rank: int | None
    local_size: int | None


def number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None


def place() -> Place | None:
    """None unless mpiexec or srun started this process."""
    for names in _NAMES:
        rank, size, local_rank, local_size = map(number, names)
        if rank is not None and size is not None:
            return Place(
                rank, size, number("SLURM_LOCALID") if local_rank is None else local_rank, local_size
            )
    return None


def publish(where: Place) -> None:
    """Set the variables that scripts written for torchrun read."""
    for name, value in zip(("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"), where, strict=True):
        if value is not None:
            os.environ[name] = str(value)
