"""The pipeline's output: what to do with a message, and the headers to add."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spamd.filter import Outcome
from spamd.message.buffer import Buffer
from spamd.message.header_edits import Edit, Header, build_header_edits
from spamd.pipeline.context import MessageContext
from spamd.pipeline.spool import SpoolFailure

UNSCORED = "unscored"  # the verdict when scoring failed

type LogFields = dict[str, str | int | float]


class Disposition(enum.StrEnum):
    ACCEPTED = "accepted"
    DEFERRED = "deferred"
    REJECTED = "rejected"


# Shared by SMTP, LMTP and the milter.
FAILURE_REPLIES: dict[SpoolFailure | Disposition, str] = {
    SpoolFailure.TOO_LARGE: "552 5.3.4 Message too large",
    SpoolFailure.NO_SPACE: "452 4.3.1 Insufficient storage, try again later",
    Disposition.REJECTED: "550 5.7.1 Message refused as unwanted",
    Disposition.DEFERRED: "451 4.3.0 The filter failed, try again later",
}


class MessageCopy(NamedTuple):
    recipient_indices: Sequence[int]  # in `MessageContext.recipients`
    decision: Decision


@dataclass(slots=True)
class Decision:
    outcome: Outcome | None  # None if scoring failed
    action: Disposition
    headers: Sequence[Header]
    removed_header_names: tuple[str, ...]  # in addition to OWN_HEADER_NAMES
    log_fields: LogFields
    # Over LMTP, if the recipients' outcomes differ. These then replace `action` and `headers`.
    copies: Sequence[MessageCopy] = ()
    context: MessageContext | None = None  # for the history; None in a copy's decision

    def build_edits(self, raw: Buffer, extra_headers: Sequence[Header] = ()) -> Iterator[Edit]:
        return build_header_edits(raw, [*self.headers, *extra_headers], self.removed_header_names)
