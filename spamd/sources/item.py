"""The item type that every source yields, and the options for reading tables."""

from typing import NamedTuple

from spamd.message.buffer import Buffer
from spamd.message.document import Document
from spamd.storage.digest import compute_message_digest


class SourceItem(NamedTuple):
    """One message, or one row of a table."""

    name: str
    """The file path, with `:N` for the Nth message of an mbox or line N of a table."""

    content: Buffer | str
    """A raw message, or a `str` of plain text that must not be parsed as a message."""

    label: str = ""
    """The class name, or "" if the source has none."""

    repeat: int = 0
    """The number of earlier rows of the same table with the same text. 0 if unlabelled."""

    account: str | None = None
    """The user whose mailbox holds the message. The store normalizes the name."""

    parsed: tuple[bytes, Document] | None = None
    """The digest and Document of a message from the history, which replace `content`."""

    def compute_digest(self) -> bytes:
        return self.parsed[0] if self.parsed else compute_message_digest(self.content)

    def parse_document(self) -> Document:
        if self.parsed:
            return self.parsed[1]
        if isinstance(self.content, str):
            return Document.from_text(self.content)
        return Document.parse(self.content)


class TableOptions(NamedTuple):
    """Overrides for table detection. A column is a header name or a 1-based number."""

    label_column: str | None = None
    text_column: str | None = None
    encoding: str | None = None
