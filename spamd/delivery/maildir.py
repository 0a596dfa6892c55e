"""A single Maildir as the next hop for all recipients."""

import asyncio
import errno
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from spamd.atomic_file import write_atomically
from spamd.delivery.next_hop import Command, Extensions, NextHopError, Reply
from spamd.message.header_edits import Header

_OK = Reply.from_line("250 2.1.0 Ok")
_SAVED = Reply.from_line("250 2.0.0 Saved")
_DISK_FULL = Reply.from_line("452 4.3.1 The Maildir's disk is full")


class Maildir:
    has_per_recipient_replies = False

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    async def get_extensions(self) -> Extensions:
        # No DSN: advertising it would require sending delivery notifications.
        return {"8BITMIME": "", "SMTPUTF8": "", "SIZE": "", "ENHANCEDSTATUSCODES": ""}

    def begin_delivery(
        self, required_extensions: Iterable[str], xforward: Mapping[str, str]
    ) -> MaildirDelivery:
        return MaildirDelivery(self._directory)

    def close(self) -> None:
        pass


class MaildirDelivery:
    def __init__(self, directory: Path) -> None:
        self.headers: list[Header] = []
        self._directory = directory

    async def send_envelope(self, commands: Sequence[Command]) -> list[Reply]:
        for command in commands:
            address = command.address
            self.headers.append(
                ("Delivered-To", address) if self.headers else ("Return-Path", f"<{address}>")
            )
        return [_OK] * len(commands)

    async def send_message(self, chunks: Iterable[bytes], recipient_count: int) -> list[Reply]:
        try:
            await asyncio.to_thread(_save_message, self._directory, chunks)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return [_DISK_FULL] * recipient_count
            raise NextHopError(str(error)) from None
        return [_SAVED] * recipient_count

    def close(self) -> None:
        pass


def create_maildir(directory: Path) -> None:
    for path in (directory, directory / "tmp", directory / "new", directory / "cur"):
        path.mkdir(0o700, parents=True, exist_ok=True)


def _save_message(directory: Path, chunks: Iterable[bytes]) -> None:
    name = f"{time.time():.6f}.{uuid.uuid4().hex}"
    write_atomically(directory / "new" / name, chunks, directory / "tmp" / name)
