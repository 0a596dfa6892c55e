"""Write to standard output and standard error from a thread, so that no caller ever blocks."""

import os
import queue
import threading
from collections.abc import Callable

MAX_QUEUED_WRITES = 1024  # of about 4 KB at most, in each process
_DRAIN_TIMEOUT_SECONDS = 1


class BackgroundWriter:
    """`on_drop` receives the number of lines lost to a full queue or a failed write."""

    def __init__(self, on_drop: Callable[[int], None]) -> None:
        self._on_drop = on_drop
        self._reset_queue()
        os.register_at_fork(after_in_child=self._reset_queue)

    def _reset_queue(self) -> None:
        """A forked child inherits no thread, and must not repeat its parent's queued lines."""
        self._queue: queue.SimpleQueue[tuple[int, bytes] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def write(self, descriptor: int, lines: str) -> None:
        if self._queue.qsize() >= MAX_QUEUED_WRITES:
            self._on_drop(lines.count("\n"))
            return
        self._queue.put((descriptor, lines.encode(errors="backslashreplace")))
        if not self._thread:
            self._thread = threading.Thread(target=self._write_queued_lines, daemon=True)
            self._thread.start()

    def drain(self) -> None:
        """Wait briefly for the queued lines to be written. Call it before the process exits."""
        if self._thread:
            self._queue.put(None)
            self._thread.join(_DRAIN_TIMEOUT_SECONDS)
            self._thread = None

    def _write_queued_lines(self) -> None:
        for descriptor, data in iter(self._queue.get, None):
            try:
                while data:
                    data = data[os.write(descriptor, data) :]
            except OSError:
                self._on_drop(data.count(b"\n"))
