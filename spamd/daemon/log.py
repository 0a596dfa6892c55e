"""The log on standard error: one line for each message or event, as text or JSON.

Every value is escaped to printable ASCII, so nothing in a message can forge a line or a field.
"""

import asyncio
import functools
import json
import logging
import os
import select
import time
from itertools import starmap
from json.encoder import encode_basestring_ascii as quote_ascii

from spamd.daemon.output import BackgroundWriter
from spamd.metrics import LOG_LINES_DROPPED, Metrics
from spamd.pipeline.decision import LogFields

_SYSLOG_PRIORITIES = {"info": 6, "warning": 4, "error": 3}
_UNTRUSTED_KEYS = ("queue_id", "message_id", "login")
_BATCH_SECONDS = 0.02


class LogHandler(logging.Handler):
    def __init__(self, log_format: str, metrics: Metrics) -> None:
        super().__init__()
        self.writer = BackgroundWriter(lambda count: metrics.add(LOG_LINES_DROPPED, amount=count))
        self.log_format = log_format
        self._entries: list[tuple[int, str, LogFields | str]] = []
        self._cached_second, self._cached_timestamp = 0, ""
        stderr_stat = os.fstat(2)
        self._is_journal = (
            os.environ.get("JOURNAL_STREAM") == f"{stderr_stat.st_dev}:{stderr_stat.st_ino}"
        )

    def install(self) -> None:
        logging.basicConfig(handlers=[self], level=logging.WARNING, force=True)
        logging.captureWarnings(True)
        logging.getLogger("spamd").setLevel(logging.INFO)
        logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # it logs client input

    def emit(self, record: logging.LogRecord) -> None:
        level = {logging.INFO: "info", logging.WARNING: "warning"}.get(record.levelno, "error")
        self._entries.append((time.time_ns(), level, logging.Formatter().format(record)))
        self.flush()

    def log_message(self, fields: LogFields) -> None:
        """Log one mail message. Lines are formatted and written in batches, to save CPU."""
        if not self._entries:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)
        self._entries.append((time.time_ns(), "info", fields))

    def flush(self) -> None:
        entries, self._entries = self._entries, []
        lines = ""
        for line in starmap(self._format_line, entries):
            # A larger write to a pipe could interleave with another process's.
            if lines and len(lines) + len(line) > select.PIPE_BUF:
                self.writer.write(2, lines)
                lines = ""
            lines += line
        if lines:
            self.writer.write(2, lines)

    def close(self) -> None:
        self.writer.drain()
        super().close()

    def _format_line(self, nanoseconds: int, level: str, entry: LogFields | str) -> str:
        priority = f"<{_SYSLOG_PRIORITIES[level]}>" if self._is_journal else ""
        if self.log_format == "json":
            fields = {"event": entry} if isinstance(entry, str) else {"event": "message", **entry}
            record = {"time": self._format_time(nanoseconds), "level": level, **fields}
            return f"{priority}{json.dumps(record)}\n"
        prefix = priority or f"{self._format_time(nanoseconds)} {level} "
        if isinstance(entry, str):
            return f"{prefix}{entry.encode('unicode_escape').decode()}\n"
        entry = entry | {
            key: quote_ascii(str(entry[key])) for key in _UNTRUSTED_KEYS if key in entry
        }
        return f"{prefix}{_build_template(*entry) % tuple(entry.values())}\n"

    def _format_time(self, nanoseconds: int) -> str:
        second, millisecond = divmod(nanoseconds // 1_000_000, 1000)
        if second != self._cached_second:
            self._cached_second = second
            self._cached_timestamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
        return f"{self._cached_timestamp}.{millisecond:03}Z"


@functools.cache
def _build_template(*keys: str) -> str:
    return " ".join(f"{key}=%s" for key in keys)
