"""Keeps the store under learning.max_store_mb."""

from collections import Counter
from itertools import batched

import sqlalchemy as sa

from spamd.storage.schema import labels, messages
from spamd.storage.store import PAGE_SIZE, Store, StoreMetadata

_TARGET_FRACTION = 0.99  # of the cap, so that the next few changes need no scan


def get_store_size(store: Store) -> int:
    rows = store.query(sa.select(sa.func.sum(messages.c.size)))
    return int(rows[0][0] or 0) if rows else 0


def drop_oldest(store: Store, metadata: StoreMetadata, max_size: int) -> int:
    """Drop the messages that were labelled longest ago, with their labels. Return their number.

    Half of `max_size` is reserved, in equal parts for each class, so many new messages of one
    class cannot evict another. A class always keeps its newest message.
    """
    if (size := get_store_size(store)) <= max_size:
        return 0
    newest_serials = sa.select(sa.func.max(labels.c.serial)).group_by(labels.c.digest)
    rows = store.query(
        sa.select(labels.c.digest, labels.c.class_name, messages.c.size)
        .join_from(labels, messages, labels.c.digest == messages.c.digest)
        .where(labels.c.serial.in_(newest_serials.correlate(None)))
        .order_by(labels.c.serial)
    )
    class_sizes: Counter[str] = Counter()
    for _, class_name, message_size in rows:
        class_sizes[class_name] += message_size
    reserved_size = max_size / 2 / len(class_sizes)
    dropped_digests = []
    for digest, class_name, message_size in rows:
        if size <= max_size * _TARGET_FRACTION:
            break
        if class_sizes[class_name] > max(reserved_size, message_size):
            dropped_digests.append(digest)
            class_sizes[class_name] -= message_size
            size -= message_size
    for page in batched(dropped_digests, PAGE_SIZE, strict=False):
        for table in (labels, messages):
            store.database.execute(table.delete().where(table.c.digest.in_(page)))
    metadata.dropped_count += len(dropped_digests)
    return len(dropped_digests)
