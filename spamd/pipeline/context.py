"""The pipeline's input: a message and its envelope."""

from dataclasses import dataclass
from functools import cached_property

from spamd.message.buffer import Buffer
from spamd.message.document import Document


@dataclass(frozen=True)
class MessageContext:
    """A field keeps its default where the protocol does not carry it.

    Addresses are as the client sent them, without angle brackets. Bytes that are not UTF-8 are
    decoded with surrogateescape.
    """

    protocol: str  # "smtp", "lmtp", "milter", "spamc" or "http"
    content: Buffer | str  # str is plain text from the HTTP API, not a mail message
    sender: str | None = None  # "" is the null sender, and None is unknown
    recipients: tuple[str, ...] = ()  # accepted recipients only
    has_omitted_recipients: bool = False  # the milter's limits left some out of `recipients`
    sasl_login: str = ""  # authenticated by the MTA
    queue_id: str = ""
    user: str = ""  # spamc's User header or HTTP's `recipient`; used if there are no recipients

    @cached_property
    def document(self) -> Document:
        """`content`, parsed once for both scoring and the history."""
        content = self.content
        return Document.from_text(content) if isinstance(content, str) else Document.parse(content)

    def list_recipients(self) -> tuple[str, ...]:
        """Return those whose verdict counts. "" stands for the unknown or omitted ones."""
        recipients = self.recipients or (self.user,)
        return (*recipients, "") if self.has_omitted_recipients else recipients
