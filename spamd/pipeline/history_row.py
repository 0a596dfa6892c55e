"""A row of the history, as the commands and the console show it."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from spamd.storage.history import ids
from spamd.storage.history.links import HistoryCorrection


class HistoryRow(NamedTuple):
    """One message and recipient. Its strings come from mail, so escape them for display."""

    id: str
    message_key: int  # equal for the rows of one message
    time: float
    host: str
    protocol: str
    recipient: str  # "" if the protocol carries none
    sender: str | None  # "" is the null sender, and None is unknown
    from_header: str  # decoded
    from_address: str  # "" if there is none
    subject: str
    message_id: str
    queue_id: str
    login: str
    size: int
    verdict: str  # a class, "unsure" or "unscored"
    probability: float | None  # this, `reason` and `model` are None if it is unscored
    reason: str | None
    model: str | None
    result: str  # "accepted", "deferred" or "rejected"
    has_text: bool
    # Later ones by the administrator or this recipient, oldest first.
    corrections: tuple[HistoryCorrection, ...] = ()

    @property
    def corrected_class(self) -> str | None:
        """The recipient's own correction outranks the administrator's, as it does in scoring."""
        corrections = [each for each in self.corrections if each.user] or self.corrections
        return corrections[-1].class_name if corrections else None

    def to_json(self) -> dict[str, object]:
        keys = {"verdict": "class", "from_header": "from", "protocol": "door"}
        fields = {keys.get(name, name): value for name, value in self._asdict().items()}
        del fields["message_key"], fields["from_address"]
        corrections = [
            {"time": _format_time(learned), "class": name, "user": user or None, "source": source}
            for learned, name, user, source, _ in self.corrections
        ]
        return fields | {"time": _format_time(self.time), "corrections": corrections}


def build_row(stored: Any, *, has_text: bool) -> HistoryRow:
    """`stored` is a row of the table history_rows."""
    return HistoryRow(
        ids.format_id(stored.id),
        stored.message_key,
        ids.get_timestamp(stored.id),
        stored.host,
        stored.protocol,
        stored.recipient,
        stored.sender,
        stored.from_header,
        stored.from_address,
        stored.subject,
        stored.message_id,
        stored.queue_id or "",
        stored.login or "",
        stored.size,
        stored.verdict,
        stored.probability,
        stored.reason,
        stored.model,
        stored.result,
        has_text,
    )


def _format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds")
