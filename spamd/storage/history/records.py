"""What a worker sends to the writer for each message, and how it is stored."""

import re
import socket
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from spamd.message.document import Document
from spamd.storage.digest import compute_message_digest
from spamd.storage.history import ids, schema
from spamd.storage.history.database import HistoryDatabase
from spamd.storage.history.header_summary import (
    NULL_SENDER_KEY,
    HeaderSummary,
    summarize_document,
    summarize_header,
    to_address_key,
)
from spamd.storage.labels import encode_document

HISTORY_KIND = "history"  # in the record queue and the metrics

# Roughly what a row takes in the tables and indexes, beside its strings.
_ROW_OVERHEAD_BYTES = 300
_NON_TEXT_PART = re.compile(rb"\n[Cc](?i:ontent-type[ \t]*+:\s*+(?!text/|multipart/))")


class RecipientRecord(msgspec.Struct, array_like=True, gc=False):
    recipient: str  # "" if the protocol carries none
    verdict: str
    is_unwanted: bool
    probability: float | None  # this and `reason` are None if scoring failed
    reason: str | None
    result: str


class MessageRecord(msgspec.Struct, array_like=True, gc=False):
    """Its strings are storable, and at most MAX_VALUE_LENGTH characters before escaping."""

    time: float
    protocol: str
    sender: str | None
    login: str
    queue_id: str
    model: str | None
    size: int
    recipients: list[RecipientRecord]
    content: bytes | Document  # with no text to keep, the start of the message is enough
    digest: bytes | None = None  # of a Document's source, if that is known
    keeps_text: bool = True
    # The parsed `content`, if the writer is likely to need it. Parsing may load 35 MB of charset
    # models, which only the workers should hold.
    document: Document | None = None


def insert_records(
    history: HistoryDatabase, allocator: ids.IdAllocator, records: Iterable[MessageRecord]
) -> None:
    """Store all of the records, or none."""
    batch = _Batch()
    for record in records:
        key = allocator.allocate_ids(record.time, len(record.recipients))
        batch.add_record(key, record)
    with history.write():
        history.database.insert_tuples(schema.rows, batch.rows)
        history.database.insert_tuples(schema.subjects, batch.subjects)
        history.database.insert_tuples(schema.texts, batch.texts)
        history.add_totals(schema.counts, [(*key, *sums) for key, sums in batch.counts.items()])
        history.add_totals(schema.sizes, [(key, *sums) for key, sums in batch.sizes.items()])


class _Batch:
    """The values for each table, in the order of its columns."""

    def __init__(self) -> None:
        self.rows: list[tuple[Any, ...]] = []
        self.subjects: list[tuple[int, str]] = []
        self.texts: list[tuple[int, bytes | None, bytes]] = []
        self.counts: defaultdict[tuple[int, str, str], list[int]] = defaultdict(lambda: [0, 0])
        self.sizes: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0])
        self._host = socket.gethostname()

    def add_record(self, key: int, record: MessageRecord) -> None:
        summary, digest, data = _prepare_content(record)
        from_header, from_address, subject, message_id, _, fingerprint = summary
        sizes = self.sizes[key >> ids.SLICE_SHIFT]
        if record.keeps_text:
            self.texts.append((key, digest, data))
            sizes[1] += len(data)
        sender, login = record.sender, to_address_key(record.login)
        sender_key = None if sender is None else to_address_key(sender) or NULL_SENDER_KEY
        from_key = to_address_key(from_address)
        shared_values = (
            sender_key, None if from_key == sender_key else from_key, login,
            record.queue_id or None, fingerprint, sender, from_header, from_address,
            subject, message_id, record.model, record.protocol, self._host, record.size,
        )  # fmt: skip
        row_size = _ROW_OVERHEAD_BYTES + len(message_id) + 3 * len(sender or "")
        row_size += 2 * (len(subject) + len(from_header))
        period, hour = key >> ids.PERIOD_SHIFT, int(record.time // 3600)
        folded_subject = subject.casefold()
        for row_id, each in enumerate(record.recipients, key):
            own_values = (
                row_id, key, period, each.verdict, each.reason, each.probability, each.result,
                each.recipient, to_address_key(each.recipient),
            )  # fmt: skip
            self.rows.append(own_values + shared_values)
            self.subjects.append((row_id, folded_subject))
            sizes[0] += row_size + 3 * len(each.recipient)
            counts = self.counts[hour, each.verdict, login or ""]
            counts[0] += 1
            counts[1] += each.is_unwanted


def _prepare_content(record: MessageRecord) -> tuple[HeaderSummary, bytes | None, bytes]:
    """Return the header's summary, and the `digest` and `data` of the text.

    Parsing and digesting cost more than all other recording, and few texts are ever read. So they
    are left to the reader, unless the message has content other than text, which must not be kept.
    """
    content, digest = record.content, record.digest
    if isinstance(content, bytes):
        try:
            summary = summarize_header(content)
            if not record.keeps_text or _is_text_only(content, summary.content_type):
                return summary, None, content
        except UnicodeDecodeError:
            pass  # the parser finds the header's charset
        digest = compute_message_digest(content)
        content = record.document or Document.parse(content)
    data = encode_document(content)
    return summarize_document(content), digest or compute_message_digest(data), data


def _is_text_only(content: bytes, content_type: str) -> bool:
    if content_type.startswith("multipart/"):
        return not _NON_TEXT_PART.search(content)
    return not content_type or content_type.startswith("text/")
