"""Decide which stored messages are samples, and of which class."""

from collections.abc import Callable, Iterable, Iterator

from spamd.sources import formats
from spamd.sources.decompression import CHUNK_SIZE
from spamd.sources.files import StoredMessage
from spamd.sources.item import SourceItem
from spamd.sources.report import ReadReport
from spamd.sources.roles import CLASS_BY_ROLE, Role

UNREVIEWED_REASON = "unread, and filed into Junk by spamd itself"
OVERRIDDEN_REASON = "filed by a sender list or as a correspondent's"

# How much of a Sent mailbox is read for its correspondents.
MAX_SENT_AGE_DAYS = 365
MAX_SENT_COUNT = 5000  # files or IMAP messages


class Labeller:
    def __init__(self, report: ReadReport, is_unwanted: Callable[[str], bool]) -> None:
        self._report, self.is_unwanted = report, is_unwanted
        # If set, the readers call it with each message of a Sent mailbox, and its account.
        self.on_sent_message: Callable[[bytes, str], object] | None = None

    def label_messages(
        self,
        messages: Iterable[StoredMessage],
        label: str,
        *,
        is_junk: bool = False,
        account: str | None = None,
    ) -> Iterator[SourceItem]:
        """Yield the samples among `messages`. With no `label`, their Gmail labels decide.

        `is_junk` is whether they are from a mailbox into which our verdict files mail.
        """
        for name, content, is_read, gmail_role in messages:
            gmail_class = CLASS_BY_ROLE.get(gmail_role) if gmail_role else None
            if not content[:CHUNK_SIZE].strip():
                self._report.count_skip("empty")
            elif gmail_role and not self._is_compatible(gmail_class, label):
                self._report.count_skip(f"labelled as {gmail_role} in Gmail")
            elif (is_junk or gmail_role is Role.JUNK) and not is_read and self._is_flagged(content):
                self._report.count_skip(UNREVIEWED_REASON)
            elif (account or is_junk) and self._is_filed_by_override(content, label or gmail_class):
                self._report.count_skip(OVERRIDDEN_REASON)
            else:
                yield SourceItem(name, content, label or gmail_class or "", account=account)

    def _is_compatible(self, gmail_class: str | None, label: str) -> bool:
        if not (gmail_class and label):
            return gmail_class is not None
        return (gmail_class == "spam") == (label == "spam" or self.is_unwanted(label))

    def _is_filed_by_override(self, content: bytes | str, label: str | None) -> bool:
        """A message that the user has since moved into or out of Junk is a label."""
        return (
            isinstance(content, bytes)
            and formats.has_overridden_verdict(formats.extract_header(content))
            and self._is_flagged(content) == self.is_unwanted(label or "")
        )

    def _is_flagged(self, content: bytes | str) -> bool:
        return isinstance(content, bytes) and self.is_unwanted(
            formats.parse_verdict(formats.extract_header(content))
        )
