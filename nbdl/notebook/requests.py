"""Answering the page while a cell runs.

A request is a custom command in a `debug_request`, which a kernel handles on its control thread. A comm on
a subshell would answer too, but the server and the status bar would take the busy kernel for idle, and
IPython would run its `post_execute` callbacks, which show and close the figure that the cell is drawing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

COMMAND = "nbdl"

Arguments = Mapping[str, Any]


def asked(content: object) -> tuple[str, Arguments]:
    """A request's name and arguments. The page may be of another version than the kernel."""
    if not isinstance(content, dict) or not isinstance(content.get("name"), str):
        raise ValueError("expected a request with a name")
    return content["name"], argument(content, "args", dict) if "args" in content else {}


def argument(arguments: Arguments, name: str, kind: type) -> Any:
    if type(value := arguments.get(name)) is not kind:
        raise ValueError(f"expected {kind.__name__} as the request's {name!r}, got {type(value).__name__}")
    return value


class Requests:
    """Handlers run beside the cell, on another thread. They return JSON, or raise to refuse."""

    def __init__(self, kernel: Any, otherwise: Callable[[str, Arguments], object]) -> None:
        self._handlers: dict[str, Callable[[Arguments], object]] = {}
        self._otherwise = otherwise
        self._debug = getattr(kernel, "do_debug_request", None)
        if self._debug is not None:
            kernel.do_debug_request = self._receive

    def register(self, name: str, handler: Callable[[Arguments], object]) -> None:
        self._handlers[name] = handler

    async def _receive(self, request: dict[str, Any]) -> Any:
        if request.get("command") != COMMAND:
            assert self._debug is not None
            return await self._debug(request)
        seq = request.get("seq", 0)
        reply = {"type": "response", "command": COMMAND, "seq": seq, "request_seq": seq}
        try:
            name, arguments = asked(request.get("arguments"))
            handler = self._handlers.get(name)
            body = handler(arguments) if handler else self._otherwise(name, arguments)
        except Exception as failure:
            return {**reply, "success": False, "message": f"{type(failure).__name__}: {failure}"}
        return {**reply, "success": True, "body": body}
