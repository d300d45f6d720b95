"""Collective calls on Python objects, which go between the ranks of the job as pickles."""

from __future__ import annotations

import pickle
from typing import Any

from nbdl.base.errors import error
from nbdl.distributed._groups import member_of, place_in
from nbdl.distributed._memory import settle


def _check_length(name: str, given: Any, length: int) -> None:
    if not isinstance(given, list) or len(given) != length:
        got = f"one of {len(given)}" if isinstance(given, list) else type(given).__name__
        raise error(ValueError, f"{name}: expected a list of {length} items, got {got}")


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Fill the list with every rank's object."""
    if (found := member_of(group)) is not None:
        _check_length("all_gather_object", object_list, found.size())
        settle()
        found._channel.agree("all_gather_object")
        object_list[:] = found._channel.swap(obj)


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Any = None,
    group_dst: int | None = None,
) -> None:
    """Fill the list of rank `dst`, by default 0, with every rank's object."""
    if (found := member_of(group)) is not None:
        root = place_in(found, dst, group_dst, 0)
        if found.rank() == root:
            _check_length("gather_object", object_gather_list, found.size())
        settle()
        found._channel.agree(f"gather_object to rank {found._members[root]}")
        objects = found._channel.swap(obj, receivers=root)
        if found.rank() == root and object_gather_list is not None:
            object_gather_list[:] = objects


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Any = None,
    device: Any = None,
    group_src: int | None = None,
) -> None:
    """Fill every rank's list with the objects of rank `src`, by default 0."""
    if (found := member_of(group)) is not None:
        root = place_in(found, src, group_src, 0)
        settle()
        found._channel.agree(f"broadcast_object_list({len(object_list)}) from rank {found._members[root]}")
        objects = found._channel.swap(object_list, senders=root)[root]
        if found.rank() != root:
            object_list[:] = objects


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int | None = None,
    group: Any = None,
    group_src: int | None = None,
) -> None:
    """Put first in every rank's output its item of the input of rank `src`, by default 0."""
    if (found := member_of(group)) is not None:
        root, parts = place_in(found, src, group_src, 0), [b""] * found.size()
        if not scatter_object_output_list:
            raise error(ValueError, "scatter_object_list: the output list is empty", "pass [None]")
        settle()
        if found.rank() == root:
            _check_length("scatter_object_list", scatter_object_input_list, found.size())
            parts = list(map(pickle.dumps, scatter_object_input_list or ()))
        found._channel.agree(f"scatter_object_list from rank {found._members[root]}")
        scatter_object_output_list[0] = pickle.loads(found._channel.deal(parts)[root].data)
