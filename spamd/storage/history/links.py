"""Links from the history's messages to their corrections, which stay in the store.

A link is only a digest, so a correction that is forgotten disappears from the history too.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import batched
from typing import Any, NamedTuple

import sqlalchemy as sa

from spamd.message.document import Document
from spamd.storage.history import ids, search
from spamd.storage.history.database import HistoryDatabase
from spamd.storage.history.header_summary import summarize_document
from spamd.storage.history.schema import links, rows, state
from spamd.storage.labels import decode_document
from spamd.storage.schema import labels, messages
from spamd.storage.store import PAGE_SIZE, Store

_LABELS_PER_STEP = 100
# A message can be moved before its row is written, so a newer label is looked up again.
_SETTLING_SECONDS = 30


class HistoryCorrection(NamedTuple):
    """A label from a move in IMAP, a command or the console."""

    learned: float
    class_name: str
    user: str  # "" for the administrator
    source: str
    digest: bytes


def link_corrections(history: HistoryDatabase, store: Store) -> bool:
    """Link some of the new corrections to their messages. Return whether more remain."""
    if not (found := history.query(sa.select(state.c.linked_serial))):
        return False
    revision = store.read_metadata().revision
    linked_serial = found[0][0] if found[0][0] <= revision else 0  # 0 after a restore of the store
    query = sa.select(*labels.c["serial", "learned", "digest"], messages.c.document).join_from(
        labels, messages, labels.c.digest == messages.c.digest
    )
    query = query.where(
        labels.c.serial > linked_serial,
        labels.c.is_correction,
        labels.c.learned >= ids.get_timestamp(history.get_row_cutoff()),
    )
    page = store.query(query.order_by(labels.c.serial).limit(_LABELS_PER_STEP))
    if not page and revision == found[0][0]:
        return False
    digests: defaultdict[int, set[bytes]] = defaultdict(set)
    for label in page:
        if fingerprint := summarize_document(decode_document(label.document)).fingerprint:
            digests[fingerprint].add(label.digest)
    matches = search.find_fingerprints(history, list(digests)) if digests else set()
    is_full = len(page) == _LABELS_PER_STEP
    settled = [x.serial for x in page if is_full or x.learned < time.time() - _SETTLING_SECONDS]
    with history.write():
        history.add_totals(
            links, [(key, digest) for each, key in matches for digest in digests[each]]
        )
        serial = max([linked_serial, *settled]) if page else revision
        history.database.execute(state.update().values(linked_serial=serial))
    return is_full


def add_links(history: HistoryDatabase, pairs: Iterable[tuple[int, bytes]]) -> None:
    """Link each message key to a digest."""
    with history.write():
        history.add_totals(links, list(pairs))


def read_linked_rows(history: HistoryDatabase, first_id: int) -> list[Any]:
    """Return the rows, from `first_id` on, of the messages that have been corrected."""
    first_id = max(first_id, history.get_row_cutoff())
    keys = sa.select(links.c.id).where(links.c.id >= first_id)
    linked = keys.distinct().subquery()
    return history.query(sa.select(rows).join_from(linked, rows, search.is_row_of(linked.c.id)))


def read_corrections(
    history: HistoryDatabase, store: Store, keys: Collection[int]
) -> dict[int, list[HistoryCorrection]]:
    """Return the corrections that followed each message's arrival, oldest first, by its key."""
    keys_by_digest: defaultdict[bytes, list[int]] = defaultdict(list)
    for page in batched(keys, PAGE_SIZE, strict=False):
        for key, digest in history.query(sa.select(links).where(links.c.id.in_(page))):
            keys_by_digest[digest].append(key)
    query = sa.select(*labels.c["learned", "class_name", "user_name", "source", "digest"])
    corrections: defaultdict[int, list[HistoryCorrection]] = defaultdict(list)
    for digests in batched(keys_by_digest, PAGE_SIZE, strict=False):
        for label in store.query(query.where(labels.c.digest.in_(digests), labels.c.is_correction)):
            for key in keys_by_digest[label.digest]:
                if label.learned >= ids.get_timestamp(key):
                    corrections[key].append(HistoryCorrection(*label))
    return {key: sorted(each) for key, each in corrections.items()}


def has_same_body(store: Store, digest: bytes, document: Document) -> bool:
    """Return whether the sample with this digest has the parts of `document`."""
    found = store.query(sa.select(messages.c.document).where(messages.c.digest == digest))
    return bool(found) and decode_document(found[0].document).parts == document.parts


def find_corrected_class(store: Store, user_name: str, digest: bytes) -> str | None:
    """Return the class of this author's correction of a message, if they have one."""
    query = sa.select(labels.c.class_name).where(labels.c.digest == digest, labels.c.is_correction)
    found = store.query(query.where(labels.c.user_name == user_name))
    return found[0].class_name if found else None
