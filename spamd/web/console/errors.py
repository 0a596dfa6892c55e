"""An error that is shown as a page."""

from spamd.errors import UserError


class PageError(UserError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
