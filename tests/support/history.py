"""Records for the history, written as the writer process writes them."""

import time

import msgspec

from spamd.config.history import HistorySettings
from spamd.daemon.history_sink import HistorySink
from spamd.metrics import Metrics
from spamd.storage.history.records import MessageRecord, RecipientRecord

DAY = 86400


def build_mail(subject="Hello", author="Ann <ann@example.org>", body="Text", message_id=None):
    message_id = message_id or f"<{abs(hash((subject, body)))}@example.org>"
    header = f"From: {author}\r\nSubject: {subject}\r\nMessage-ID: {message_id}\r\n"
    return f"{header}\r\n{body}\r\n".encode()


def build_record(content=None, recipients=("bob@lab.test",), *, age=1, verdict="ham", **fields):
    """`age` is in seconds. `fields` replace those of the MessageRecord."""
    content, is_spam = content or build_mail(), verdict == "spam"
    reason = fields.pop("reason", "model")
    entries = [
        RecipientRecord(address, verdict, is_spam, float(is_spam), reason, "accepted")
        for address in recipients
    ]
    record = MessageRecord(
        time.time() - age, "milter", "bounce@example.org", "", "", "0", 100, entries, content
    )
    return msgspec.structs.replace(record, **fields)


def configure_history(config, **settings):
    return msgspec.structs.replace(config, history=HistorySettings(enabled=True, **settings))


def write_records(config, *records):
    """Store the records, and run all maintenance that is due."""
    sink = HistorySink(config, Metrics())
    try:
        sink.write_records(list(records))
        while sink.run_maintenance():
            pass
    finally:
        sink.close()
