"""Queue each finished message for the history. The writer does whatever parsing can wait."""

import asyncio
import time
from collections.abc import Callable, Sequence

from spamd.config.schema import Config
from spamd.filter import Outcome
from spamd.message.document import MAX_TEXT, Document
from spamd.metrics import RECORDS_DROPPED, Metrics
from spamd.pipeline.context import MessageContext
from spamd.pipeline.decision import UNSCORED, Decision
from spamd.pipeline.record_queue import RecordQueue
from spamd.storage.digest import compute_message_digest
from spamd.storage.history.header_summary import MAX_HEADER_BYTES, MAX_VALUE_LENGTH
from spamd.storage.history.records import HISTORY_KIND, MessageRecord, RecipientRecord
from spamd.storage.store import to_storable_text

_BATCH_SECONDS = 0.05
_BATCH_BYTES = 256 * 1024


class HistoryRecorder:
    """Records are built in batches, which costs less CPU than building one between messages."""

    def __init__(
        self, queue: RecordQueue | None, metrics: Metrics, on_error: Callable[[Exception], None]
    ) -> None:
        self.is_enabled = self._keeps_text = False
        self._queue = queue
        self._metrics = metrics
        self._on_error = on_error
        self._pending: list[tuple[float, MessageContext, Decision, Sequence[str]]] = []
        self._pending_bytes = 0
        self._has_timer = False

    def configure(self, config: Config) -> None:
        self.flush()
        self.is_enabled = config.is_history_enabled and config.history.keep_days > 0
        self._keeps_text = config.history.keep_text_days > 0

    def add_message(self, decision: Decision, results: Sequence[str]) -> None:
        """`results` has one value for each recipient, or one for all."""
        if not (context := decision.context):
            return
        self._pending.append((time.time(), context, decision, results))
        self._pending_bytes += len(context.content)
        if self._pending_bytes >= _BATCH_BYTES:
            self.flush()
        elif not self._has_timer:
            self._has_timer = True
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._handle_timer)

    def flush(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        if not self._queue:
            return
        for entry in pending:
            try:
                self._queue.put(HISTORY_KIND, _build_record(*entry, keeps_text=self._keeps_text))
            except Exception as error:  # the client must still get its reply
                self._metrics.add(RECORDS_DROPPED, HISTORY_KIND)
                self._on_error(error)

    def _handle_timer(self) -> None:
        self._has_timer = False
        self.flush()


def _build_record(
    timestamp: float,
    context: MessageContext,
    decision: Decision,
    results: Sequence[str],
    *,
    keeps_text: bool,
) -> MessageRecord:
    addresses = context.recipients or (context.user,)
    outcomes = [decision.outcome] * len(addresses)
    for indices, copy in decision.copies:
        for index in indices:
            outcomes[index] = copy.outcome
    if len(results) != len(addresses):
        results = [results[0]] * len(addresses)
    return MessageRecord(
        timestamp,
        context.protocol,
        context.sender and _limit_text(context.sender),
        _limit_text(context.sasl_login),
        _limit_text(context.queue_id),
        decision.outcome.model if decision.outcome else None,
        len(context.content),
        list(map(_build_recipient_record, addresses, outcomes, results, strict=True)),
        *_select_content(context, keeps_text=keeps_text and decision.outcome is not None),
    )


def _select_content(
    context: MessageContext, *, keeps_text: bool
) -> tuple[bytes | Document, bytes | None, bool, Document | None]:
    """Return the record's `content`, `digest`, `keeps_text` and `document`."""
    content = context.content
    if not keeps_text:
        return b"" if isinstance(content, str) else content[:MAX_HEADER_BYTES], None, False, None
    document = context.document
    if isinstance(content, str):
        return document, compute_message_digest(content), True, None
    if len(content) > MAX_TEXT:
        return document, None, True, None  # with no digest, which would read every attachment
    is_stored_raw = document.header.isascii() and all(
        part.content_type.startswith("text/") for part in document.parts
    )
    return content[:], None, True, None if is_stored_raw else document


def _build_recipient_record(address: str, outcome: Outcome | None, result: str) -> RecipientRecord:
    address = _limit_text(address)
    if not outcome:
        return RecipientRecord(address, UNSCORED, False, None, None, result)
    return RecipientRecord(
        address, outcome.verdict, outcome.unwanted, outcome.spam_probability, outcome.reason, result
    )


def _limit_text(text: str) -> str:
    return to_storable_text(text[:MAX_VALUE_LENGTH])
