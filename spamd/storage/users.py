"""The users who have labelled mail: their daily limit and their suspension."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from spamd.storage.schema import labels, user_changes, users
from spamd.storage.store import Store

_DAY_SECONDS = 24 * 3600


class User(NamedTuple):
    name: str
    first_serial: int | None
    is_suspended: bool


def read_users(store: Store, name: str | None = None) -> list[User]:
    """Return all users, or the one with this stored `name`."""
    query = users.select() if name is None else users.select().where(users.c.name == name)
    return sorted(map(User._make, store.query(query)))


def save_user(store: Store, user: User) -> None:
    """Insert or replace the user. One who has no mail and is not suspended leaves no record."""
    store.database.execute(users.delete().where(users.c.name == user.name))
    if user.first_serial is not None or user.is_suspended:
        store.database.execute(users.insert().values(user._asdict()))


def register_users(store: Store, names: Iterable[str], first_serial: int) -> None:
    """Record that labels from `first_serial` on may hold these users' mail."""
    for name in names:
        [user] = read_users(store, name) or [User(name, None, is_suspended=False)]
        if user.first_serial is None or first_serial < user.first_serial:
            save_user(store, user._replace(first_serial=first_serial))


def register_accounts(store: Store) -> None:
    """Register each account that `train` has stored a label from."""
    query = (
        sa.select(labels.c.account, sa.func.min(labels.c.serial))
        .where(labels.c.account.is_not(None))
        .group_by(labels.c.account)
    )
    for name, first_serial in store.query(query):
        register_users(store, [name], first_serial)


def record_changes(store: Store, name: str, change_count: int) -> None:
    now = time.time()
    store.database.execute(user_changes.delete().where(user_changes.c.time <= now - _DAY_SECONDS))
    store.database.execute(user_changes.insert().values((name, now, change_count)))


def delete_changes(store: Store, name: str) -> None:
    store.database.execute(user_changes.delete().where(user_changes.c.user_name == name))


def count_recent_changes(store: Store, name: str | None = None) -> Counter[str]:
    """Count the changes of the last 24 hours, for all users or the one with this `name`."""
    query = (
        sa.select(user_changes.c.user_name, sa.func.sum(user_changes.c.change_count))
        .where(user_changes.c.time > time.time() - _DAY_SECONDS)
        .group_by(user_changes.c.user_name)
    )
    if name is not None:
        query = query.where(user_changes.c.user_name == name)
    return Counter(dict(store.query(query)))


def count_labels_by_user(store: Store, *, is_disputed: bool = False) -> Counter[str]:
    query = sa.select(labels.c.user_name, sa.func.count()).where(labels.c.is_correction)
    if is_disputed:
        query = query.where(labels.c.is_disputed)
    return Counter(dict(store.query(query.group_by(labels.c.user_name))))
