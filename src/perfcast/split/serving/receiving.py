"""uvicorn's HTTP connection, with a short way in for large bodies.

By itself it copies each piece of a body four times and wakes the application for each, which takes more
than twice the CPU time.
"""

import asyncio
from functools import cached_property
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

SINK = "perfcast.sink"
"""The key, in a request's scope, of a function that takes the rest of its body."""
_BUFFER_BYTES = 1 << 18


class Connection(HttpToolsProtocol, asyncio.BufferedProtocol):
    """Reads into one buffer, and hands bodies straight to a request's sink once it has one."""

    def __init__(self, head_timeout_s: float, **settings: Any) -> None:
        super().__init__(**settings)
        self._head_timeout_s = head_timeout_s
        self._watch: asyncio.TimerHandle | None = None

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._watch = self.loop.call_later(self._head_timeout_s, self.transport.close)

    def on_headers_complete(self) -> None:
        if self._watch:
            self._watch.cancel()
        super().on_headers_complete()

    @cached_property
    def _buffer(self) -> memoryview:
        return memoryview(bytearray(_BUFFER_BYTES))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.data_received(self._buffer[:nbytes])  # type: ignore[arg-type]

    def on_body(self, body: bytes) -> None:
        scope: Any = self.scope
        scope.get(SINK, super().on_body)(body)
