"""Buffer one incoming message: in memory up to MAX_MEMORY_BYTES, then in an unlinked file."""

import contextlib
import enum
import logging
import mmap
import tempfile
from typing import IO

from spamd.config.schema import Config
from spamd.message.buffer import Buffer

MAX_MEMORY_BYTES = 512 * 1024

log = logging.getLogger("spamd")


class SpoolFailure(enum.StrEnum):
    TOO_LARGE = "too_large"
    NO_SPACE = "spool"


class Spool:
    """After a failure it discards its input, so that the session can read to the message's end."""

    def __init__(self, config: Config) -> None:
        self.size = 0
        self._config = config
        self._failure: SpoolFailure | None = None
        self._chunks: list[bytes] = []
        self._file: IO[bytes] | None = None

    def write(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.size > self._config.limits.message_size:
            self._set_failure(SpoolFailure.TOO_LARGE)
        if self._failure:
            return
        self._chunks.append(chunk)
        if self.size > MAX_MEMORY_BYTES:
            directory = self._config.spool or self._config.state
            try:
                self._file = self._file or tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
                self._file.writelines(self._chunks)
                self._file.flush()
                self._chunks.clear()
            except OSError as error:
                log.error("cannot spool a message in %s: %s", directory, error.strerror)
                self._set_failure(SpoolFailure.NO_SPACE)

    def get_content(self) -> Buffer | SpoolFailure:
        """Return the message, which stays valid after `close`."""
        if self._failure:
            return self._failure
        if self._file:
            return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return b"".join(self._chunks)

    def close(self) -> None:
        self._chunks = []
        if self._file:
            with contextlib.suppress(OSError):  # closing retries a failed flush
                self._file.close()
            self._file = None

    def _set_failure(self, failure: SpoolFailure) -> None:
        self._failure = failure
        self.close()
