"""Adding and removing labels. Each function runs within a write transaction of the store."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import batched
from typing import Any, NamedTuple

import sqlalchemy as sa

from spamd.config.user_names import ADMINISTRATOR
from spamd.storage.change_summary import ChangeSummary
from spamd.storage.labels import IS_ADMINISTRATOR_CORRECTION, Condition
from spamd.storage.schema import forgettings, labels, messages
from spamd.storage.store import PAGE_SIZE, Store, StoreMetadata

# Roughly what a message's and a label's rows and index entries take, beside the document and name.
_ROW_OVERHEAD_BYTES = 120


class IncomingSample(NamedTuple):
    digest: bytes
    repeat: int
    class_name: str
    name: str
    document: bytes | None  # None if the message is known to be stored
    account: str | None = None


class Origin(NamedTuple):
    source: str
    is_correction: bool = False
    user_name: str = ADMINISTRATOR


def add_labels(
    store: Store, metadata: StoreMetadata, pages: Iterable[Sequence[IncomingSample]], origin: Origin
) -> ChangeSummary:
    """Add the labels. Each replaces only a label of the same author, kind and repeat."""
    summary = ChangeSummary()
    for page in pages:
        _insert_messages(store, page)
        _insert_labels(store, metadata, page, origin, summary)
    return summary


def _insert_messages(store: Store, page: Sequence[IncomingSample]) -> None:
    rows = {
        digest: {
            "digest": digest,
            "size": len(document) + len(name) + _ROW_OVERHEAD_BYTES,
            "document": document,
        }
        for digest, _, _, name, document, _ in page
        if document
    }
    for (digest,) in store.query(sa.select(messages.c.digest).where(messages.c.digest.in_(rows))):
        del rows[digest]
    store.database.execute_many(messages.insert(), list(rows.values()))


def _insert_labels(
    store: Store,
    metadata: StoreMetadata,
    page: Sequence[IncomingSample],
    origin: Origin,
    summary: ChangeSummary,
) -> None:
    query = sa.select(*labels.c["digest", "repeat", "is_correction", "serial", "class_name"]).where(
        labels.c.digest.in_({sample.digest for sample in page}),
        labels.c.repeat.in_({sample.repeat for sample in page}),
        labels.c.user_name == origin.user_name,
    )
    existing = {tuple(row[:3]): (row.serial, row.class_name) for row in store.query(query)}
    common_values = origin._asdict() | {"learned": time.time(), "is_disputed": False}
    new_rows: dict[int, dict[str, Any]] = {}
    replaced_serials = []
    known_serials: defaultdict[str, list[int]] = defaultdict(list)  # by account
    for digest, repeat, class_name, name, _, account in page:
        key = (digest, repeat, origin.is_correction)
        old_serial, old_class = existing.get(key, (None, None))
        if old_class == class_name:
            summary.known += 1
            if account and old_serial is not None:
                known_serials[account].append(old_serial)
            continue
        if old_serial is not None and not new_rows.pop(old_serial, None):
            replaced_serials.append(old_serial)
        # The administrator's first correction is reported against the label from `train`.
        old_class = old_class or existing.get((digest, repeat, False), (None, None))[1]
        summary.added += old_class is None
        summary.reinforced += old_class == class_name
        summary.relabelled += old_class not in (None, class_name)
        serial = metadata.advance_revision()
        existing[key] = serial, class_name
        new_rows[serial] = common_values | {
            "serial": serial,
            "digest": digest,
            "repeat": repeat,
            "class_name": class_name,
            "name": name,
            "account": account,
        }
    if replaced_serials:
        store.database.execute(labels.delete().where(labels.c.serial.in_(replaced_serials)))
    store.database.execute_many(labels.insert(), list(new_rows.values()))
    # An earlier `train` may have stored these labels without their account.
    for account, serials in known_serials.items():
        update = labels.update().where(labels.c.serial.in_(serials), labels.c.account.is_(None))
        store.database.execute(update.values(account=account))


def forget_messages(
    store: Store, metadata: StoreMetadata, digests: Collection[bytes], user_name: str
) -> ChangeSummary:
    """Remove a user's label from each message. For the administrator, remove the first of these
    that the message has: their correction, the label from `train`, or all users' labels."""
    layers = [IS_ADMINISTRATOR_CORRECTION, ~labels.c.is_correction, sa.true()]
    summary = ChangeSummary()
    for page in batched(digests, PAGE_SIZE, strict=False):
        remaining = set(page)
        for layer in [labels.c.user_name == user_name] if user_name else layers:
            conditions = [labels.c.digest.in_(remaining), layer]
            found = {row.digest for row in store.query(sa.select(labels).where(*conditions))}
            summary.include(forget_labels(store, metadata, conditions))
            remaining -= found
        summary.unknown += len(remaining)
    if user_name:
        summary.still_labelled = 0  # a user must not learn of others' labels
    return summary


def forget_labels(
    store: Store, metadata: StoreMetadata, conditions: Sequence[Condition]
) -> ChangeSummary:
    """Remove the labels that meet the conditions, and the messages that have no other."""
    rows = store.query(sa.select(labels.c.digest, labels.c.serial).where(*conditions))
    if not rows:
        return ChangeSummary()
    store.database.execute(labels.delete().where(*conditions))
    mark_models_stale(store, metadata, min(row.serial for row in rows))
    digests = {row.digest for row in rows}
    has_label = sa.exists().where(labels.c.digest == messages.c.digest)
    delete = messages.delete().where(~has_label).returning(messages.c.size)
    deleted_count = sum(
        len(store.query(delete.where(messages.c.digest.in_(page))))
        for page in batched(digests, PAGE_SIZE, strict=False)
    )
    return ChangeSummary(forgotten=len(digests), still_labelled=len(digests) - deleted_count)


def mark_models_stale(store: Store, metadata: StoreMetadata, oldest_serial: int) -> None:
    """Record that the models fitted through `oldest_serial` no longer follow from the labels."""
    values = {"revision": metadata.advance_revision(), "oldest_serial": oldest_serial}
    store.database.execute(forgettings.insert().values(values))


def set_disputed(store: Store, serials: Collection[int]) -> None:
    """Mark these labels as disputed, and no others."""
    store.database.execute(labels.update().where(labels.c.is_disputed).values(is_disputed=False))
    for page in batched(serials, PAGE_SIZE, strict=False):
        update = labels.update().where(labels.c.serial.in_(page))
        store.database.execute(update.values(is_disputed=True))


def resolve_disputes(store: Store) -> None:
    """Clear the mark from the labels of messages that the administrator has corrected."""
    corrected = sa.select(labels.c.digest).where(IS_ADMINISTRATOR_CORRECTION).correlate(None)
    update = labels.update().where(labels.c.is_disputed, labels.c.digest.in_(corrected))
    store.database.execute(update.values(is_disputed=False))
