"""How far `train` has read each IMAP mailbox."""

from typing import NamedTuple

from spamd.storage.labels import to_stored_user_name
from spamd.storage.schema import imap_positions
from spamd.storage.store import Store


class ImapPosition(NamedTuple):
    url: str  # of the mailbox
    account: str
    uid_validity: int
    last_uid: int


def read_positions(store: Store) -> dict[str, ImapPosition]:
    """Return all positions, by URL."""
    return {row.url: ImapPosition(*row) for row in store.query(imap_positions.select())}


def save_position(store: Store, position: ImapPosition) -> str:
    """Insert or replace the position, and return the stored name of its account."""
    position = position._replace(account=to_stored_user_name(position.account))
    store.database.execute(imap_positions.delete().where(imap_positions.c.url == position.url))
    store.database.execute(imap_positions.insert().values(position._asdict()))
    return position.account


def delete_positions(store: Store, account: str) -> None:
    store.database.execute(imap_positions.delete().where(imap_positions.c.account == account))
