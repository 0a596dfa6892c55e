"""Update the metrics, write the log line and queue the history record for each message."""

import logging
import re
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from spamd import metrics as catalog
from spamd.filter import DKIM_RESULTS, OVERRIDE_REASONS, DkimResult
from spamd.message.buffer import Buffer
from spamd.model.verdict import UNSURE
from spamd.pipeline.context import MessageContext
from spamd.pipeline.decision import UNSCORED, Decision, Disposition, LogFields
from spamd.pipeline.history_record import HistoryRecorder
from spamd.pipeline.record_queue import RecordQueue
from spamd.pipeline.scorer import ScoringResult
from spamd.pipeline.spool import SpoolFailure
from spamd.policy.recipient_filter import RecipientGroup

_ERROR_KINDS = ("scoring", "internal", "protocol", "timeout", *SpoolFailure)
_MESSAGE_ID = re.compile(
    rb"\n(?:\r\n|\n|[Mm](?i:essage-id)[ \t]*:(?:[ \t]|\r?\n[ \t])*+(\S{0,200}))"
)

log = logging.getLogger("spamd")


class Recorder:
    """`on_progress` is called for each message, so that a worker can send heartbeats during a
    long event loop iteration. `queue` leads to the daemon's writer process."""

    def __init__(
        self,
        metrics: catalog.Metrics,
        protocols: Iterable[str],
        write_log: Callable[[LogFields], None],
        on_progress: Callable[[], None] = lambda: None,
        queue: RecordQueue | None = None,
    ) -> None:
        self.metrics = metrics
        self.queue = queue
        self.history = HistoryRecorder(queue, metrics, partial(self.record_exception, "internal"))
        self._protocols = tuple(protocols)
        self._write_log = write_log
        self._on_progress = on_progress
        self._observe_scoring_time = metrics.create_observer(catalog.SCORING_TIME)
        self._observe_next_hop_time = metrics.create_observer(catalog.NEXT_HOP_TIME)
        self._observe_size = metrics.create_observer(catalog.SIZE)
        self._observe_probability = metrics.create_observer(catalog.PROBABILITY)
        self._total_time_observers = {
            protocol: metrics.create_observer(catalog.TRANSACTION_TIME, protocol)
            for protocol in self._protocols
        }
        # Prometheus sees no increase in a series that starts above zero.
        for kind in _ERROR_KINDS:
            metrics.add(catalog.ERRORS, kind, amount=0)
        for result in (*Disposition, "failed"):
            metrics.add(catalog.NEXT_HOP_RESULTS, result, amount=0)
        for reason in OVERRIDE_REASONS:
            metrics.add(catalog.OVERRIDES, reason, amount=0)
        for dkim_result in DKIM_RESULTS:
            metrics.add(catalog.DKIM_CHECKS, dkim_result, amount=0)
        metrics.add(catalog.OUTGOING_SPAM, amount=0)
        for protocol in self._protocols:
            for result in Disposition:
                metrics.add(catalog.RESULTS, protocol, result, amount=0)

    def register_classes(self, classes: Iterable[str]) -> None:
        """Start the message counter at zero for each verdict."""
        verdicts = (*classes, UNSURE, UNSCORED)
        for protocol in self._protocols:
            for verdict in verdicts:
                self.metrics.add(catalog.MESSAGES, protocol, verdict, amount=0)

    def record_scoring(
        self, context: MessageContext, scoring: ScoringResult, dkim_result: DkimResult | None = None
    ) -> LogFields:
        """Count a scored message, and return its fields for the log line."""
        self._on_progress()
        (outcome, seconds, groups), size = scoring, len(context.content)
        verdict = outcome.verdict if outcome else UNSCORED
        self.metrics.add(catalog.MESSAGES, context.protocol, verdict)
        self._observe_scoring_time(seconds)
        self._observe_size(size)
        fields: LogFields = {"message_id": _find_message_id(context.content), "class": verdict}
        if outcome:
            self._observe_probability(outcome.spam_probability)
            fields["probability"] = round(outcome.spam_probability, 4)
            fields["model"] = outcome.model
            if outcome.reason != "model":
                fields["reason"] = outcome.reason
            if groups or outcome.sender_match:
                reasons = {group.outcome.reason for group in groups} or {outcome.reason}
                for reason in reasons.intersection(OVERRIDE_REASONS):
                    self.metrics.add(catalog.OVERRIDES, reason)
            if context.sasl_login and outcome.unwanted:
                self.metrics.add(catalog.OUTGOING_SPAM)
        if dkim_result:
            self.metrics.add(catalog.DKIM_CHECKS, dkim_result)
            fields["dkim"] = dkim_result
        if context.sasl_login:
            fields["login"] = context.sasl_login[:200]
        if groups:
            fields["copies"] = ",".join(map(_format_group, groups))
        fields["size"] = size
        fields["scoring_us"] = int(seconds * 1e6)
        return fields

    def record_result(
        self,
        protocol: str,
        decision: Decision | SpoolFailure,
        start_time: float,
        result: Disposition | None = None,
        *,
        queue_id: str = "",
        next_hop_seconds: float | None = None,
        recipient_results: Sequence[Disposition] = (),
    ) -> None:
        """Count and log a finished message. `start_time` is from `time.perf_counter`.

        `result` overrides the decision's action, where the next hop determined the reply.
        """
        self._on_progress()
        result = result or _get_disposition(decision)
        seconds = time.perf_counter() - start_time
        self.metrics.add(catalog.RESULTS, protocol, result)
        self._total_time_observers[protocol](seconds)
        fields: LogFields = {"door": protocol, "result": str(result), "queue_id": queue_id[:100]}
        if isinstance(decision, Decision):
            fields |= decision.log_fields
        else:
            self.metrics.add(catalog.ERRORS, decision)
            fields["error"] = str(decision)
        if next_hop_seconds is not None:
            self._observe_next_hop_time(next_hop_seconds)
            fields["next_hop_us"] = int(next_hop_seconds * 1e6)
        fields["total_us"] = int(seconds * 1e6)
        self._write_log(fields)
        if self.history.is_enabled and isinstance(decision, Decision):
            self.history.add_message(decision, recipient_results or (result,))

    def record_exception(self, kind: str, error: BaseException) -> None:
        """Log the exception's type and location, but not its text, which may quote the mail."""
        self.metrics.add(catalog.ERRORS, kind)
        frames = traceback.extract_tb(error.__traceback__)[-4:]
        location = " > ".join(
            f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames
        )
        log.error("%s error: %s at %s", kind, type(error).__name__, location)


def _format_group(group: RecipientGroup) -> str:
    indices, outcome = group
    reason = "" if outcome.reason == "model" else f"/{outcome.reason}"
    return f"{outcome.verdict}{reason}:{len(indices)}"


def _get_disposition(decision: Decision | SpoolFailure) -> Disposition:
    if isinstance(decision, Decision):
        return decision.action
    return Disposition.REJECTED if decision is SpoolFailure.TOO_LARGE else Disposition.DEFERRED


def _find_message_id(content: Buffer | str) -> str:
    if isinstance(content, str):
        return ""
    match = _MESSAGE_ID.search(b"\n" + content[:32768])
    return match[1].decode(errors="replace") if match and match[1] else ""
