"""Read the messages in one file: an mbox, an .emlx, one message or plain text."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import BinaryIO, NamedTuple

from spamd.sources import directories, formats, mbox
from spamd.sources.decompression import CHUNK_SIZE, COMPRESSION_MAGIC, Decompressor
from spamd.sources.report import ReadReport
from spamd.sources.roles import Role, RoleNames

MAX_MESSAGE_SIZE = 256 * 1024**2

_UTF_16_BOMS = (b"\xff\xfe", b"\xfe\xff")


class StoredMessage(NamedTuple):
    name: str
    content: bytes | str
    is_read: bool = False  # False if the store does not record it
    gmail_role: Role | None = None


class FileReader:
    def __init__(
        self,
        report: ReadReport,
        role_names: RoleNames,
        on_read: Callable[[int], None] | None = None,
    ) -> None:
        """`on_read` is called with the size of each read from a file."""
        self._report, self.role_names, self._on_read = report, role_names, on_read
        self._decompressor = Decompressor(on_read)

    def open_chunks(self, path: str, file: BinaryIO) -> tuple[bytes, Iterator[bytes]]:
        """Return the first decompressed chunk, and all chunks including that one."""
        chunks = self._decompressor.read_chunks(path, file)
        prefix = next(chunks, b"")
        formats.check_store_format(path, prefix)
        return prefix, chain([prefix], chunks)

    def read_file(self, path: str) -> Iterator[StoredMessage]:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:  # a Maildir in use renames its files
            self._report.count_skip("renamed or removed after listing")
            return
        try:
            prefix = os.read(descriptor, CHUNK_SIZE)
            if (
                len(prefix) < CHUNK_SIZE
                and formats.MAIL_START.match(prefix)
                and not (COMPRESSION_MAGIC.match(prefix) or formats.has_cr_line_ends(prefix))
            ):
                if self._on_read:
                    self._on_read(len(prefix))
                yield from self._read_single_message(path, prefix)
                return
            os.lseek(descriptor, 0, os.SEEK_SET)
            with open(descriptor, "rb", closefd=False) as file:
                yield from self.read_chunks(path, *self.open_chunks(path, file))
        finally:
            os.close(descriptor)

    def read_chunks(
        self, path: str, prefix: bytes, chunks: Iterator[bytes]
    ) -> Iterator[StoredMessage]:
        """`chunks` begins with `prefix`."""
        is_utf_16 = prefix.startswith(_UTF_16_BOMS)
        if formats.has_cr_line_ends(prefix) and not is_utf_16:
            prefix, chunks = prefix.replace(b"\r", b"\n"), formats.convert_cr_line_ends(chunks)
        is_binary = b"\0" in prefix[:512] and not (is_utf_16 or formats.MAIL_START.match(prefix))
        if mbox.is_mbox(prefix):
            yield from self._read_mbox(path, chunks, path != "-" and formats.is_takeout(prefix))
        elif is_binary or COMPRESSION_MAGIC.match(prefix):
            self._report.count_skip("neither mail nor text")
        elif (raw := self._join_chunks(chunks)) is None:
            return
        elif is_utf_16:
            yield StoredMessage(path, raw.decode("utf-16", "replace"))
        elif not (emlx := formats.parse_emlx(path, raw)):
            yield from self._read_single_message(path, raw)
        elif emlx.is_deleted:
            self._report.count_skip("marked as deleted")
        else:
            yield StoredMessage(path, emlx.content, emlx.is_read)

    def _read_single_message(self, path: str, raw: bytes) -> Iterator[StoredMessage]:
        is_read = directories.has_seen_flag(path)
        if raw.startswith((b"X-Mozilla-Status", b"X-Account-Key")):  # Thunderbird's Maildir
            header = formats.extract_header(raw)
            if formats.has_deleted_status(header):
                self._report.count_skip("marked as deleted")
                return
            is_read = formats.has_read_status(header)
        yield StoredMessage(path, raw, is_read)

    def _read_mbox(
        self, path: str, chunks: Iterator[bytes], is_takeout: bool
    ) -> Iterator[StoredMessage]:
        has_seen_flag = directories.has_seen_flag(path)  # a Maildir file may have a From line
        for name, raw in _name_messages(path, mbox.split_messages(chunks, MAX_MESSAGE_SIZE)):
            header = formats.extract_header(raw)
            if formats.has_deleted_status(header):
                self._report.count_skip("marked as deleted")
            elif not check_message_size(len(raw), self._report):
                continue
            elif is_takeout:
                role, is_read = formats.parse_gmail_labels(header, self.role_names)
                yield StoredMessage(name, raw, is_read, role)
            else:
                yield StoredMessage(name, raw, has_seen_flag or formats.has_read_status(header))

    def _join_chunks(self, chunks: Iterator[bytes]) -> bytes | None:
        buffer = io.BytesIO()
        for chunk in chunks:
            buffer.write(chunk)
            if not check_message_size(buffer.tell(), self._report):
                return None
        return buffer.getvalue()


def check_message_size(size: int, report: ReadReport) -> bool:
    """Return whether `size` is within MAX_MESSAGE_SIZE, and count a skip if not."""
    if size > MAX_MESSAGE_SIZE:
        report.count_skip(f"over {MAX_MESSAGE_SIZE >> 20} MB")
    return size <= MAX_MESSAGE_SIZE


def _name_messages(path: str, messages: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
    """Yield (`path:N`, message) for an mbox, or (`path`, message) if it has only one message."""
    number, previous_message = 0, b""
    for number, message in enumerate(messages, 1):
        if number > 1:
            yield f"{path}:{number - 1}", previous_message
        previous_message = message
    yield f"{path}:{number}" if number > 1 else path, previous_message
