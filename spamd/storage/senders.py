"""The sender lists, and the state that they share with the correspondents.

They have revisions of their own, so a change to them publishes no model. A function that changes
anything runs within `write_senders`.
"""

import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import batched
from typing import Literal, NamedTuple

import sqlalchemy as sa

from spamd.storage.schema import sender_state, senders
from spamd.storage.sender_index import SECRET_SIZE, Action, Scope
from spamd.storage.store import PAGE_SIZE, Store

type Source = Literal["administrator", "correction"]


class SenderEntry(NamedTuple):
    action: Action
    pattern: str  # an address, or a domain with its subdomains
    scope: Scope = Scope()
    is_unverified: bool = False  # an allow entry that needs no DKIM signature
    source: Source = "administrator"
    created: float = 0.0

    def to_json(self) -> dict[str, object]:
        return {
            "action": self.action,
            "pattern": self.pattern,
            "user": self.scope.user or None,
            "domain": self.scope.domain or None,
            "unverified": self.is_unverified,
            "source": self.source,
            "created": self.created,
        }


class SenderQuery(NamedTuple):
    """A field with its default selects every entry."""

    search: str = ""  # part of the pattern, user or domain
    action: Action | None = None
    scope: Scope | None = None
    pattern: str = ""


@dataclass
class SenderState:
    secret: bytes = b""  # the key of all hashes; empty until the first change
    list_revision: int = 0
    correspondent_revision: int = 0
    deletion_revision: int = 0  # the last `correspondent_revision` that deleted a row


def read_state(store: Store) -> SenderState:
    rows = store.query(sa.select(*sender_state.c[tuple(SenderState.__match_args__)]))
    return SenderState(*rows[0]) if rows else SenderState()


@contextmanager
def write_senders(store: Store) -> Iterator[SenderState]:
    """One transaction, with no other writer. Changes to the state are saved with it."""
    with store.write():
        original = read_state(store)
        state = replace(original, secret=original.secret or secrets.token_bytes(SECRET_SIZE))
        yield state
        if state != original:
            statement = sender_state.update() if original.secret else sender_state.insert()
            store.database.execute(statement.values(id=1, **asdict(state)))


def read_entries(
    store: Store, query: SenderQuery, offset: int = 0, limit: int | None = None
) -> list[SenderEntry]:
    """Return the selected entries, ordered by pattern and scope."""
    statement = senders.select().where(*_build_conditions(query)).order_by(*senders.primary_key)
    return [
        SenderEntry(action, pattern, Scope(user, domain), is_unverified, source, created)
        for pattern, user, domain, action, is_unverified, source, created in store.query(
            statement.offset(offset).limit(limit)
        )
    ]


def count_entries(store: Store, query: SenderQuery) -> int:
    statement = sa.select(sa.func.count()).select_from(senders).where(*_build_conditions(query))
    return sum(count for (count,) in store.query(statement))


def save_entries(store: Store, state: SenderState, entries: Iterable[SenderEntry]) -> int:
    """Insert each entry, or replace that of its pattern and scope. Return how many changed."""
    changed_count, now = 0, time.time()
    rows = {
        (pattern, *scope): (pattern, *scope, action, is_unverified, source, now)
        for action, pattern, scope, is_unverified, source, _ in entries
    }
    for keys in batched(rows, PAGE_SIZE, strict=False):
        query = senders.select().where(senders.c.pattern.in_({key[0] for key in keys}))
        stored = {row[:3]: row[:-1] for row in store.query(query)}
        changed = [
            dict(zip(senders.c.keys(), rows[key], strict=True))
            for key in keys
            if stored.get(key) != rows[key][:-1]
        ]
        has_key = (column == sa.bindparam(column.key) for column in senders.primary_key)
        store.database.execute_many(senders.delete().where(*has_key), changed if stored else [])
        store.database.execute_many(senders.insert(), changed)
        changed_count += len(changed)
    state.list_revision += bool(changed_count)
    return changed_count


def delete_entries(store: Store, state: SenderState, query: SenderQuery) -> int:
    statement = senders.delete().where(*_build_conditions(query)).returning(senders.c.pattern)
    deleted_count = len(store.query(statement))
    state.list_revision += bool(deleted_count)
    return deleted_count


def _build_conditions(query: SenderQuery) -> Iterator[sa.ColumnElement[bool]]:
    if query.search:
        yield sa.or_(*(x.contains(query.search, autoescape=True) for x in senders.primary_key))
    if query.action:
        yield senders.c.action == query.action
    if query.scope is not None:
        yield (senders.c.user_name == query.scope.user) & (senders.c.domain == query.scope.domain)
    if query.pattern:
        yield senders.c.pattern == query.pattern
