"""Whose labels apply to everyone, and whose to their author alone."""

import zlib
from typing import NamedTuple

from spamd.config.learning import LearningSettings
from spamd.config.user_names import ADMINISTRATOR
from spamd.storage.labels import Label, read_labels, to_stored_user_name
from spamd.storage.selection import Selection
from spamd.storage.store import Store, StoreMetadata
from spamd.storage.users import read_users

EVERY_USER = "*"


class LabelsByAuthor(NamedTuple):
    """Each list is oldest first."""

    trained: list[Label]
    site_corrections: list[Label]  # the administrator's and trusted users'
    personal: list[Label]

    def resolve_site_labels(self, *, with_repeats: bool) -> list[Label]:
        """Return the administrator's effective label for each message.

        A corrected message keeps its position, so that forgetting restores the fit exactly.
        """
        newest = {label.digest: label for label in self.site_corrections}
        trained = [label for label in self.trained if with_repeats or not label.repeat]
        resolved = [newest.get(label.digest, label) for label in trained]
        for label in trained:
            newest.pop(label.digest, None)
        return [*resolved, *newest.values()]

    def select_through(self, serial: int) -> LabelsByAuthor:
        return LabelsByAuthor(*([x for x in labels if x.serial <= serial] for labels in self))


class TrustedUsers:
    def __init__(self, settings: LearningSettings) -> None:
        self.names = {ADMINISTRATOR, *map(to_stored_user_name, settings.trusted_users)}

    def __contains__(self, name: str) -> bool:
        return name in self.names or EVERY_USER in self.names


def build_stamp_key(metadata: StoreMetadata, settings: LearningSettings) -> str:
    """A published model is current only for one store, and one list of trusted users."""
    return f"{metadata.id}-{zlib.crc32(repr(settings.trusted_users).encode()):08x}"


def read_labels_by_author(
    store: Store, selection: Selection, settings: LearningSettings
) -> LabelsByAuthor:
    """Read the selected labels, without those of suspended users."""
    trusted = TrustedUsers(settings)
    suspended = {user.name for user in read_users(store) if user.is_suspended}
    groups = LabelsByAuthor([], [], [])
    for label in read_labels(store, selection):
        if not label.is_correction:
            groups.trained.append(label)
        elif label.user_name not in suspended:
            is_trusted = label.user_name in trusted
            (groups.site_corrections if is_trusted else groups.personal).append(label)
    return groups
