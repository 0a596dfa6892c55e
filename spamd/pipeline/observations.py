"""Queue what accepted mail teaches the site: correspondents, and the spam sent to traps."""

import functools
from typing import NamedTuple

from spamd.pipeline.context import MessageContext
from spamd.pipeline.decision import Disposition
from spamd.pipeline.record_queue import RecordQueue
from spamd.policy.addresses import parse_address
from spamd.policy.correspondents import parse_submission
from spamd.storage.labels import to_stored_user_name

# The kinds of records, which are also metric labels.
CORRESPONDENTS = "correspondents"
SPAM_TRAPS = "spam_traps"

MAX_TRAPPED_BYTES = 2 * 1024**2


class TrappedMessage(NamedTuple):
    content: bytes


def queue_observations(
    queue: RecordQueue, context: MessageContext, action: Disposition, traps: tuple[str, ...]
) -> None:
    if isinstance(raw := context.content, str):
        return
    if traps and _has_only_traps(context, traps):
        if 0 < len(raw) <= MAX_TRAPPED_BYTES:
            queue.put(SPAM_TRAPS, TrappedMessage(raw[:]))
    elif context.sasl_login and action is Disposition.ACCEPTED:
        sent = parse_submission(raw, context.sasl_login, context.sender, context.recipients)
        if sent and sent.addresses:
            queue.put(CORRESPONDENTS, sent)


def _has_only_traps(context: MessageContext, traps: tuple[str, ...]) -> bool:
    if not context.recipients or context.has_omitted_recipients:
        return False
    return _normalize_traps(traps).issuperset(map(_normalize_address, context.recipients))


@functools.lru_cache(maxsize=1)
def _normalize_traps(traps: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(_normalize_address, traps))


def _normalize_address(text: str) -> str:
    return to_stored_user_name(str(parse_address(text)))
