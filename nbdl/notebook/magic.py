"""`%nbdl`: what is on for the cells that follow. Under `hybrid` every statement runs inside one block."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbdl.diagnose import watching

_MORE = "; for the doctor there are `watch` and `watch off`, and `export` writes a script"


class Magic:
    def __init__(self, shell: Any, export: Callable[[str], None]) -> None:
        self._shell, self._export = shell, export
        self._block: Any = None
        self._on = False
        self._run_code: Any = None
        shell.register_magic_function(self.nbdl, "line", "nbdl")

    def nbdl(self, line: str) -> Any:
        """`%nbdl hybrid` runs plain training loops as native code from here on, until `%nbdl hybrid off`.

        `block = %nbdl block` gives the `hybrid()` block that they run in, for its `stats`.
        `%nbdl watch off` stops the doctor, and `%nbdl watch` starts it again.

        `%nbdl export -o train.py` writes what this kernel has run as a script. It takes `--force` and
        `--distributed`, and the name of a notebook to export that instead.
        """
        from IPython.core.error import UsageError

        words = line.partition("#")[0].split()
        if words[:1] == ["export"]:
            return self._export(line.strip().removeprefix("export"))
        if words in (["watch"], ["watch", "on"], ["watch", "off"]):
            return self.watch(words[-1] != "off")
        if words not in (["hybrid"], ["hybrid", "on"], ["hybrid", "off"], ["block"]):
            raise UsageError(f"%nbdl: expected `hybrid`, `hybrid off` or `block`, got {line!r}" + _MORE)
        if self._block is None:
            from nbdl.compiler.hybrid import Hybrid

            self._block = Hybrid()
            # An error in a `post_run_cell` callback would be printed, but the cell would count as a success.
            self._run_code, self._shell.run_code = self._shell.run_code, self._run_statement
        if words == ["block"]:
            return self._block
        self._on = words[-1] != "off"
        return None

    def watch(self, on: bool) -> None:
        if on and watching.current() is None:
            watching.watch()
        while not on and (running := watching.current()) is not None:
            running.stop()

    async def _run_statement(self, code: Any, result: Any = None, **options: Any) -> bool:
        """Like the shell's `run_code`, which shows an error itself and returns whether there was one."""
        if not self._on:
            return await self._run_code(code, result, **options)
        try:
            with self._block:
                return await self._run_code(code, result, **options)
        except (Exception, KeyboardInterrupt) as failure:
            if result is not None:
                result.error_in_exec = failure
            self._shell.showtraceback(running_compiled_code=True)
            return True
