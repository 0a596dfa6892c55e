"""Who changed what in the console, and who opened a message's text. It holds no mail."""

import time
from typing import NamedTuple

from spamd.storage.schema import audit_log
from spamd.storage.store import Store, to_storable_text


class AuditEntry(NamedTuple):
    time: float
    account: str
    address: str  # the client's, or "" for a command
    action: str
    detail: str


def add_entry(store: Store, account: str, address: str, action: str, detail: str = "") -> None:
    texts = map(to_storable_text, (account, address, action, detail))
    with store.write():
        store.database.execute(audit_log.insert().values((time.time(), *texts)))


def read_entries(store: Store, limit: int, offset: int = 0) -> list[AuditEntry]:
    """Return up to `limit` entries, newest first."""
    query = audit_log.select().order_by(audit_log.c.time.desc()).limit(limit).offset(offset)
    return list(map(AuditEntry._make, store.query(query)))


def delete_expired_entries(store: Store, max_age_days: int) -> None:
    is_expired = audit_log.c.time < time.time() - max_age_days * 86400
    if store.query(audit_log.select().where(is_expired).limit(1)):
        with store.write():
            store.database.execute(audit_log.delete().where(is_expired))
