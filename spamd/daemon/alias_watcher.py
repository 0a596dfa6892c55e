"""Watch users.aliases in the supervisor, and keep the last valid aliases.

Workers never read the file. They inherit the parsed aliases, or receive them in an unlinked file.
"""

import logging
import os
import tempfile
from pathlib import Path
from typing import IO

import msgspec

from spamd.daemon.watcher import read_file_signature
from spamd.errors import UserError
from spamd.policy.aliases import Aliases, read_aliases

ALIASES_UPDATE = b"aliases"  # the control message that carries their descriptor

log = logging.getLogger("spamd")


class AliasWatcher:
    def __init__(self, path: Path | None) -> None:
        self.encoded_file = _write_aliases({})
        self.load(path)

    def load(self, path: Path | None) -> None:
        """Read and watch `path`. On UserError or OSError, nothing changes."""
        signature = path and read_file_signature(path)
        aliases = read_aliases(path)
        old_file, self.encoded_file = self.encoded_file, _write_aliases(aliases)
        old_file.close()
        self.aliases, self.error, self._path = aliases, "", path
        self._loaded_signature = self._polled_signature = signature

    def poll(self) -> bool:
        """Load the file if it has changed. Return whether `aliases` is new."""
        if not self._path:
            return False
        previous_signature = self._polled_signature
        self._polled_signature = signature = read_file_signature(self._path)
        is_being_written = signature != previous_signature
        if is_being_written or signature == self._loaded_signature:
            return False
        try:
            self.load(self._path)
        except (UserError, OSError) as error:
            self._loaded_signature, self.error = signature, str(error)
            log.error("aliases rejected, keeping the old ones: %s", error)
            return False
        return True


def _write_aliases(aliases: Aliases) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(msgspec.msgpack.encode(aliases))
    file.flush()
    return file


def decode_aliases(descriptor: int) -> Aliases:
    encoded = os.pread(descriptor, os.fstat(descriptor).st_size, 0)  # workers share the offset
    aliases: Aliases = msgspec.msgpack.decode(encoded, type=Aliases)
    return aliases
