"""Running a routine that writes to the same tensors on every step, as an optimizer's does."""

from __future__ import annotations

from typing import Any

from nbdl.base.context import local
from nbdl.base.sites import here
from nbdl.core import native
from nbdl.core.dispatch import arrays_of, form_of, submit
from nbdl.core.inplace import check_writable, mark_written
from nbdl.core.node import Storage
from nbdl.core.tensors import Tensor
from nbdl.ops import Op

_RUNS_ON_NUMPY = 3


class Repeated:
    """Remembers what it worked out about the tensors, for as long as they hold the same memory.

    The routine must be elementwise arithmetic, which NumPy and generated code round alike. So eager code may
    change from one to the other once the routine has come often enough to be worth compiling.
    """

    def __init__(self, op: Op) -> None:
        self._op = op
        self._runs = 0
        self._key: list[Any] = []
        self._form: Any = None
        self._storages: list[Storage] = []

    def run(self, written: list[Tensor], read: list[Tensor], attrs: tuple[Any, ...]) -> None:
        """Run the routine, outside autograd, on `written` and then `read`."""
        values = []
        for tensor in written:
            values.append(tensor._data)
        key, shared = [*values, attrs], False
        for tensor in read:
            values.append(tensor._data)
            key.append(tensor._data.layout)
            shared = shared or tensor._storage.exports
        if key != self._key:
            form = form_of(self._op, attrs, values)
            self._form, self._runs = form, self._runs if form is self._form else 0
            self._key, self._storages = key, list(dict.fromkeys(each._storage for each in written))
        for storage in self._storages:
            shared = shared or storage.exports
        context, site = local.context, here(2)
        journal, direct = context.journal, True
        if journal is not None and (journal.detailed or (context.recorder or context.later) is None):
            journal.writing(values[: len(written)])
        if context.recorder is not None and not shared:
            context.recorder.record(self._form, values, site, context.scope)
        else:
            for tensor in written if shared else ():
                check_writable(tensor)
            exposed = [each._data for each in written + read if each._storage.exports]
            self._runs += 1
            due = self._runs > _RUNS_ON_NUMPY and context.recorder is None and context.later is None
            if not due or not self._run_natively(values, attrs):
                (context.later or submit)(context, self._form.op, values, attrs, site, exposed, len(written))
                direct = False
        if journal is not None and direct and (journal.detailed or context.recorder is None):
            journal.submitted(self._form.op, attrs, values, (), site, context.scope)
        mark_written(self._storages, site)

    def _run_natively(self, values: list[Any], attrs: tuple[Any, ...]) -> bool:
        try:
            return native.slot.run(self._form.op, arrays_of(values), attrs, self._form.operands) is not None
        except MemoryError:  # in compiling. NumPy needs less, and another group may have stepped already
            self._runs = 0
            return False
