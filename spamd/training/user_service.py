"""Listing, suspending and erasing the users who have labelled mail."""

from typing import NamedTuple

from spamd.errors import UserError
from spamd.storage import (
    changes,
    correspondents,
    imap_positions,
    model_registry,
    schema,
    senders,
    users,
)
from spamd.storage.change_summary import ChangeSummary
from spamd.storage.labels import to_stored_user_name
from spamd.storage.sender_index import Scope
from spamd.storage.sender_publisher import publish_indexes
from spamd.storage.senders import SenderQuery
from spamd.storage.users import User
from spamd.training.authors import TrustedUsers
from spamd.training.service import TrainingService


class UserReport(NamedTuple):
    """The field names are JSON keys."""

    user: str
    labels: int
    disputed: int
    changes_today: int  # in the last 24 hours
    suspended: bool
    trusted: bool


def list_users(service: TrainingService) -> list[UserReport]:
    store, trusted = service.store, TrustedUsers(service.config.learning)
    label_counts = users.count_labels_by_user(store)
    disputed_counts = users.count_labels_by_user(store, is_disputed=True)
    change_counts = users.count_recent_changes(store)
    return [
        UserReport(
            name,
            label_counts[name],
            disputed_counts[name],
            change_counts[name],
            is_suspended,
            name in trusted,
        )
        for name, _, is_suspended in users.read_users(store)
    ]


def set_suspended(service: TrainingService, name: str, *, is_suspended: bool) -> None:
    """While a user is suspended, their labels apply to nobody, and they can add none."""
    user = _find_user(service, name, must_exist=not is_suspended)
    with service.store.write() as metadata:
        users.save_user(service.store, user._replace(is_suspended=is_suspended))
        if user.first_serial is not None and user.is_suspended != is_suspended:
            changes.mark_models_stale(service.store, metadata, user.first_serial)


def erase_user(
    service: TrainingService, name: str, *, must_exist: bool = True
) -> tuple[ChangeSummary, int]:
    """Remove a user's labels, mail, senders and correspondents, and the models fitted on them.

    Returns what was forgotten, and the number of deleted models. The user's record goes last, so
    running it again completes an interrupted erasure. A suspension stays.

    HistoryService.erase_user calls this, and erases the history too.
    """
    store = service.store
    has_senders = _erase_senders(service, _find_user(service, name, must_exist=False).name)
    user = _find_user(service, name, must_exist=must_exist and not has_senders)
    if user.first_serial is None:
        return ChangeSummary(), 0
    is_own = (schema.labels.c.user_name == user.name) | (schema.labels.c.account == user.name)
    with store.write() as metadata:
        summary = changes.forget_labels(store, metadata, [is_own])
        imap_positions.delete_positions(store, user.name)
        changes.mark_models_stale(store, metadata, user.first_serial)
        erased_revision = metadata.revision
    service.rebuild_stale_base(even_if_pinned=True)
    with store.write() as metadata:
        affected = [
            version
            for version in model_registry.list_versions(store)
            if version.cause != "import"
            and version.through >= user.first_serial
            and version.revision < erased_revision
        ]
        if any(version.number == metadata.base for version in affected):
            raise UserError("a rollback interrupted the erasure; run it again")
        model_registry.delete_versions(store, affected)
    model_registry.delete_unused_data(store)
    service.publisher.publish(force=True)
    with store.write():
        users.delete_changes(store, user.name)
        # A label that arrived meanwhile keeps the user known.
        has_labels = store.query(schema.labels.select().where(is_own).limit(1))
        users.save_user(store, user._replace(first_serial=erased_revision if has_labels else None))
    return summary, len(affected)


def _erase_senders(service: TrainingService, name: str) -> bool:
    """Delete the user's sender list and correspondents. Return whether they had any."""
    store = service.store
    if not senders.read_state(store).secret:
        return False
    with senders.write_senders(store) as state:
        deleted_count = senders.delete_entries(store, state, SenderQuery(scope=Scope(name)))
        deleted_count += correspondents.delete_correspondents(store, state, name)
    publish_indexes(store, service.config.state)
    return deleted_count > 0


def _find_user(service: TrainingService, name: str, *, must_exist: bool) -> User:
    if not name.strip():
        raise UserError("the user's name is empty")
    name = to_stored_user_name(name)
    if found := users.read_users(service.store, name):
        return found[0]
    if must_exist:
        raise UserError(f"there is no user {name!r}; see `spamd users list`")
    return User(name, None, is_suspended=False)
