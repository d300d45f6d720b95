"""Process groups, under PyTorch's names."""

from __future__ import annotations

import importlib.util
import itertools
import operator
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from nbdl.base.errors import error, unsupported
from nbdl.distributed import _job, _launcher, _nccl
from nbdl.distributed._channel import Alone, Channel

_TIMEOUT = timedelta(minutes=30)
_LAUNCH = "start it with `nbdl run -n RANKS script.py`, or with mpiexec or srun"


class Backend:
    """MPI carries what is on the CPU in any case. NCCL carries what is on GPUs, unless it is left out."""

    GLOO, MPI, NCCL = "gloo", "mpi", "nccl"


class ProcessGroup:
    """Some ranks that make collective calls together. `new_group` makes one."""

    def __init__(self, channel: Alone, members: list[int], backend: str | None) -> None:
        self._channel, self._members, self._backend = channel, members, backend
        self._on_gpus: dict[int, _nccl.Nccl] = {}

    def _has_nccl(self, device: Any) -> bool:
        """If not, what is on a GPU goes through the host."""
        wanted = device.type == "cuda" and self.size() > 1 and Backend.NCCL in (self._backend or Backend.NCCL)
        return wanted and is_nccl_available()

    def _carrier(self, device: Any) -> Any:
        """What moves the arrays of a device. All ranks ask at the same point, since it may have to start."""
        if not self._has_nccl(device):
            return self._channel
        if device.index not in self._on_gpus:
            self._on_gpus[device.index] = _nccl.Nccl(self._channel, device.index)
        return self._on_gpus[device.index]

    def rank(self) -> int:
        return self._channel.rank

    def size(self) -> int:
        return self._channel.size

    def __deepcopy__(self, memo: dict[int, Any]) -> ProcessGroup:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # it means nothing in another process, and None stands for the default group

    def __repr__(self) -> str:
        return f"<ProcessGroup of ranks {self._members}>"


class GroupMember:
    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


class _State:
    everyone: Alone | None = None
    """For the calls that make groups. It outlives them."""
    numbers = itertools.count()
    groups: list[ProcessGroup]


_state = _State()


def is_available() -> bool:
    """True: a group of one needs nothing installed."""
    return True


def is_mpi_available() -> bool:
    return importlib.util.find_spec("mpi4py") is not None


def is_gloo_available() -> bool:
    """True: MPI does gloo's work."""
    return True


def is_nccl_available() -> bool:
    return _nccl.library() is not None


def is_initialized() -> bool:
    return GroupMember.WORLD is not None


def _seconds(timeout: timedelta | None) -> float:
    if not isinstance(timeout, timedelta | None):
        raise error(TypeError, f"expected a datetime.timedelta as the timeout, got {timeout!r}")
    return (_TIMEOUT if timeout is None else timeout).total_seconds()


def _checked(backend: str | None) -> str | None:
    if backend is None:
        return None
    names = [part.rpartition(":")[2] for part in str(backend).lower().split(",")]
    if not {*names} <= {Backend.GLOO, Backend.MPI, Backend.NCCL}:
        raise error(ValueError, f"expected 'gloo', 'mpi' or 'nccl' as the backend, got {backend!r}")
    if names == [Backend.NCCL] and not is_nccl_available():
        raise error(
            RuntimeError,
            "the backend 'nccl' needs a GPU and CuPy with NCCL",
            "use 'gloo', which takes tensors on any device",
        )
    return str(backend).lower()


def everyone() -> Alone:
    if _state.everyone is None:
        job = _job.join()
        _state.everyone = (
            Alone()
            if job is None
            else Channel(job, job.everyone, range(job.size), next(_state.numbers), _seconds(None))
        )
    return _state.everyone


def _make(what: str, members: list[int], backend: str | None, seconds: float) -> Any:
    whole, number = everyone(), next(_state.numbers)
    whole.agree(what)
    if whole.rank not in members:
        return GroupMember.NON_GROUP_MEMBER
    channel = Alone()
    if isinstance(whole, Channel) and len(members) > 1:
        comm = whole.comm.Create_group(whole.comm.group.Incl(members))
        channel = Channel(whole.job, comm, members, number, seconds)
    _state.groups.append(ProcessGroup(channel, members, backend))
    return _state.groups[-1]


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Make the default group, of all the processes that were started together. One alone is a group too.

    The ranks find each other through their launcher, so the address in `init_method` is never used.
    """
    for name, value in {"store": store, "group_name": group_name or None, "pg_options": pg_options}.items():
        if value is not None:
            raise unsupported("init_process_group", name, value)
    if is_initialized():
        message = "trying to initialize the default process group twice!"
        raise error(ValueError, message, "ask is_initialized() first, or call destroy_process_group()")
    backend, seconds, whole = _checked(backend), _seconds(timeout), everyone()
    if world_size < 0:
        world_size = _launcher.number("WORLD_SIZE") or whole.size
    if world_size != whole.size or rank not in (-1, whole.rank):
        asked = f"{world_size} ranks" if rank < 0 else f"rank {rank} of {world_size}"
        message = f"init_process_group: expected {asked}, and this is MPI's rank {whole.rank} of {whole.size}"
        raise error(ValueError, message, _LAUNCH)
    _state.groups = []
    GroupMember.WORLD = _make("init_process_group", list(range(whole.size)), backend, seconds)


def new_group(
    ranks: Iterable[int] | None = None, timeout: timedelta | None = None, backend: str | None = None
) -> Any:
    """A group of some ranks. All ranks call this, and the others get `GroupMember.NON_GROUP_MEMBER`."""
    world = default_group()
    members = sorted(map(operator.index, world._members if ranks is None else ranks))
    if len({*members}) != len(members) or not {*members} <= {*world._members}:
        raise error(ValueError, f"new_group: expected distinct ranks below {world.size()}, got {members}")
    return _make(f"new_group({members})", members, _checked(backend) or world._backend, _seconds(timeout))


def destroy_process_group(group: Any = None) -> None:
    """Leave a group, or by default all of them. It does not wait for the other ranks."""
    if (leaving := member_of(group)) is None:
        return
    for each in list(_state.groups) if leaving is GroupMember.WORLD else [leaving]:
        each._channel.close()
        _state.groups.remove(each)
    if leaving is GroupMember.WORLD:
        GroupMember.WORLD = None


def default_group() -> ProcessGroup:
    if GroupMember.WORLD is None:
        message = "Default process group has not been initialized"
        raise error(ValueError, message, "call distributed.init_process_group() first")
    return GroupMember.WORLD


def member_of(group: Any) -> ProcessGroup | None:
    """The group that an argument names, or None if this rank is not in it."""
    world = default_group()
    if group is None:
        return world
    if isinstance(group, int) and group == GroupMember.NON_GROUP_MEMBER:
        return None
    if not isinstance(group, ProcessGroup):
        raise error(TypeError, f"expected a group from new_group(), got {group!r}")
    if group not in _state.groups:
        raise error(ValueError, "this process group has been destroyed")
    return group


def get_rank(group: Any = None) -> int:
    """This process's place in the group, or -1 if it has none."""
    found = member_of(group)
    return -1 if found is None else found.rank()


def get_world_size(group: Any = None) -> int:
    found = member_of(group)
    return -1 if found is None else found.size()


def _own(group: Any) -> ProcessGroup:
    if (found := member_of(group)) is None:
        raise error(ValueError, f"rank {get_rank()} is not in this group")
    return found


def get_backend(group: Any = None) -> str:
    return _own(group)._backend or Backend.MPI


def get_process_group_ranks(group: Any) -> list[int]:
    return list(_own(group)._members)


def get_group_rank(group: Any, global_rank: int) -> int:
    members = _own(group)._members
    if global_rank not in members:
        raise error(ValueError, f"expected one of the group's ranks, {members}, got {global_rank!r}")
    return members.index(global_rank)


def get_global_rank(group: Any, group_rank: int) -> int:
    members = _own(group)._members
    if group_rank not in range(len(members)):
        raise error(ValueError, f"expected a place below {len(members)} in the group, got {group_rank!r}")
    return members[group_rank]


def place_in(
    group: ProcessGroup, rank: int | None, group_rank: int | None, default: int | None = None
) -> int:
    """A call's `src` or `dst`, which counts among all ranks, or its `group_src` or `group_dst`."""
    if group_rank is None:
        return get_group_rank(group, default if rank is None else rank)  # type: ignore[arg-type]
    if rank is not None:
        raise error(ValueError, "got both a rank and a place in the group", "give one of them")
    return get_group_rank(group, get_global_rank(group, group_rank))
