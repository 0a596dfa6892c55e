"""The `learning:` section of the config."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from spamd.config.values import PositiveInt

type PositiveFloat = Annotated[float, Meta(gt=0)]

SPAM_TRAP_USER = "spam-traps"  # the author of the labels from `spam_traps`


class MailboxNames(Struct, frozen=True, forbid_unknown_fields=True):
    """Mailbox names by role, in addition to the built-in ones. `archive` is learned as ham."""

    junk: tuple[str, ...] = ()
    archive: tuple[str, ...] = ()
    sent: tuple[str, ...] = ()
    trash: tuple[str, ...] = ()
    drafts: tuple[str, ...] = ()


class LearningSettings(Struct, frozen=True, forbid_unknown_fields=True):
    max_store_mb: PositiveFloat = 2000
    """Above this size the oldest samples are dropped."""

    keep_models: Annotated[int, Meta(ge=2)] = 5
    """The number of fitted models kept for rollback, including the served one."""

    user_daily_limit: PositiveInt = 100
    """The maximum number of corrections by one named user in 24 hours."""

    trusted_users: tuple[str, ...] = ()
    """Their labels are the administrator's. "*" stands for every user."""

    refit_after_corrections: PositiveInt = 200
    """The daemon refits when this many corrections are pending, or sooner on a small site."""

    refit_after_hours: PositiveFloat = 24
    """The daemon also refits when the oldest pending correction reaches this age."""

    spam_traps: tuple[str, ...] = ()
    """Mail whose only recipients are these addresses is learned as spam."""

    mailboxes: MailboxNames = MailboxNames()

    def __post_init__(self) -> None:
        for address in self.spam_traps:
            if not re.fullmatch(r"[^\s@*,]+@[^\s@*,]+", address):
                raise ValueError(
                    f"invalid value {address!r} in spam_traps: expected a list of addresses, "
                    "as in [trap@example.com]"
                )
