"""Whom each user has written to, as keyed hashes. Changes run within `write_senders`."""

import time
from collections.abc import Iterable
from itertools import batched
from typing import Any, NamedTuple

import sqlalchemy as sa

from spamd.storage.schema import correspondents
from spamd.storage.sender_index import KeyHasher
from spamd.storage.senders import SenderState
from spamd.storage.store import PAGE_SIZE, Store

RETENTION_SECONDS = 365 * 24 * 3600
MAX_ROWS_PER_USER = 100_000


class SentMessage(NamedTuple):
    user_names: tuple[str, ...]  # under which the author receives mail; the first owns the rows
    addresses: tuple[str, ...]
    message_id: str  # or ""
    time: float


def save_messages(store: Store, state: SenderState, messages: Iterable[SentMessage]) -> None:
    """Record or renew the recipients."""
    compute_key, revision = KeyHasher(state.secret).compute_key, state.correspondent_revision + 1
    rows: dict[int, dict[str, Any]] = {
        compute_key(name, address, *suffix): {
            "user_name": user_names[0],
            "address_key": compute_key(user_names[0], address),
            "time": sent_time,
            "revision": revision,
        }
        for user_names, addresses, message_id, sent_time in sorted(messages, key=lambda x: x.time)
        for address in addresses
        for name in user_names
        for suffix in ([(), (message_id,)] if message_id else [()])
    }
    for keys in batched(list(rows), PAGE_SIZE, strict=False):
        delete = correspondents.delete().where(correspondents.c.key.in_(keys))
        for key, stored_time in store.query(delete.returning(*correspondents.c["key", "time"])):
            rows[key]["time"] = max(rows[key]["time"], stored_time)
        store.database.execute_many(correspondents.insert(), [rows[x] | {"key": x} for x in keys])
        state.correspondent_revision = revision


def delete_correspondents(
    store: Store, state: SenderState, user_name: str, address: str | None = None
) -> int:
    """Delete a user's rows: all, or those of `address`. Return their number."""
    condition = correspondents.c.user_name == user_name
    if address is not None:
        address_key = KeyHasher(state.secret).compute_key(user_name, address)
        condition &= correspondents.c.address_key == address_key
    return _delete_rows(store, state, condition)


def delete_expired(store: Store, state: SenderState) -> None:
    """Enforce RETENTION_SECONDS and MAX_ROWS_PER_USER."""
    rank = sa.func.row_number().over(
        partition_by=correspondents.c.user_name, order_by=correspondents.c.time.desc()
    )
    ranked = sa.select(correspondents.c.key, rank.label("rank")).subquery()
    is_excess = correspondents.c.key.in_(
        sa.select(ranked.c.key).where(ranked.c.rank > MAX_ROWS_PER_USER)
    )
    is_expired = correspondents.c.time < time.time() - RETENTION_SECONDS
    _delete_rows(store, state, is_expired | is_excess)


def read_keys(store: Store, after_revision: int) -> list[int]:
    query = sa.select(correspondents.c.key).where(correspondents.c.revision > after_revision)
    return [key for (key,) in store.query(query)]


def _delete_rows(store: Store, state: SenderState, condition: sa.ColumnElement[bool]) -> int:
    rows = store.query(correspondents.delete().where(condition).returning(correspondents.c.key))
    if rows:
        state.deletion_revision = state.correspondent_revision = state.correspondent_revision + 1
    return len(rows)
