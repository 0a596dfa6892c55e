"""Errors of the store that each protocol maps to its own status."""

from spamd.errors import UserError

LOCK_TIMEOUT_SECONDS = 60  # a writer waits this long for another, then the store is unavailable


class InvalidClassError(UserError):
    """The name is not a valid class name, or not one of the site's classes."""


class DailyLimitError(UserError):
    """A user has reached learning.user_daily_limit."""


class SuspendedUserError(UserError):
    """The administrator has suspended this user's corrections."""


class StoreUnavailableError(UserError):
    """The store cannot be read or written now. Nothing was changed."""
