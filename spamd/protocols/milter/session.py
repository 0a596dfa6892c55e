"""One milter connection from the MTA, which can carry many messages.

A message is open from its first header or body packet, not from MAIL: the MTA sends nothing while
its own client uploads. Until then timeouts.milter applies, and a shutdown does not wait.
"""

import logging
import time
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

from spamd.config.schema import Config
from spamd.message.buffer import Buffer
from spamd.message.header_edits import OWN_HEADER_NAMES
from spamd.pipeline.context import MessageContext
from spamd.pipeline.decision import FAILURE_REPLIES, Decision, Disposition
from spamd.pipeline.processor import MessageProcessor
from spamd.pipeline.spool import Spool, SpoolFailure
from spamd.protocols.connection_limiter import ConnectionLimiter
from spamd.protocols.errors import PeerError
from spamd.protocols.milter import codec
from spamd.protocols.milter.codec import ProtocolFlag
from spamd.protocols.session import CloseReason, ProtocolSession

# Each deletion makes the MTA search all headers again.
MAX_FORGED_HEADERS = 1000

_REMOVABLE_HEADERS = {name.lower().encode(): name for name in (*OWN_HEADER_NAMES, "X-Spam-Flag")}
_REMOVABLE_PREFIX = b"x-spam-"

log = logging.getLogger("spamd")


@dataclass(slots=True)
class _Envelope:
    has_mail_command: bool = False
    sender: str | None = None
    recipients: list[str] = field(default_factory=list)
    has_omitted_recipients: bool = False
    sasl_login: str = ""
    queue_id: str = ""

    def add_recipient(self, address: str | None, max_count: int) -> None:
        if address is None or len(self.recipients) >= max_count:
            self.has_omitted_recipients = True
        else:
            self.recipients.append(address)

    def build_context(self, content: Buffer) -> MessageContext:
        return MessageContext(
            "milter",
            content,
            self.sender,
            tuple(self.recipients),
            self.has_omitted_recipients,
            self.sasl_login,
            self.queue_id,
        )


class _Message:
    def __init__(self, config: Config) -> None:
        self.spool = Spool(config)
        self.start_time = time.perf_counter()
        self.removable_header_counts: dict[str, int] = {}
        self._has_body = False

    def add_headers(self, payloads: list[bytes], separator: bytes) -> None:
        """Each payload is a name and a value, both terminated by NUL."""
        lines = [payload[:-1].replace(b"\0", separator, 1) for payload in payloads]
        block = b"\r\n".join(lines) + b"\r\n"
        self.spool.write(block)
        if _REMOVABLE_PREFIX in block.lower():
            counts = self.removable_header_counts
            for payload in payloads:
                if name := _REMOVABLE_HEADERS.get(payload.partition(b"\0")[0].rstrip().lower()):
                    counts[name] = counts.get(name, 0) + 1

    def add_body(self, payload: bytes) -> None:
        if not self._has_body and self.spool.size and payload:
            self._has_body = True
            self.spool.write(b"\r\n")
        self.spool.write(payload)

    def get_content(self) -> Buffer | SpoolFailure:
        if sum(self.removable_header_counts.values()) > MAX_FORGED_HEADERS:
            return SpoolFailure.TOO_LARGE
        return self.spool.get_content()


class MilterSession(ProtocolSession):
    def __init__(self, processor: MessageProcessor, limiter: ConnectionLimiter) -> None:
        super().__init__(processor, limiter)
        self._envelope = _Envelope()
        self._message: _Message | None = None
        self._apply_flags(ProtocolFlag(0))

    @property
    def has_open_message(self) -> bool:
        return self._message is not None

    def format_close_reply(self, reason: CloseReason) -> bytes:
        if isinstance(reason, PeerError):
            log.warning("milter client: %s", reason)
        return codec.TEMPFAIL

    async def serve(self) -> None:
        packet_reader = codec.PacketReader()
        try:
            while chunk := await self.read_chunk():
                packets = packet_reader.feed(chunk)
                for command, group in groupby(packets, itemgetter(0)):
                    if command == codec.QUIT:
                        return
                    if command == codec.HEADER:
                        self._handle_headers([payload for _, payload in group])
                        continue
                    for packet in group:
                        if command != codec.END_OF_MESSAGE:
                            self._handle_packet(*packet)
                            continue
                        await self._finish_message(packet[1])
                        if packet is not packets[-1]:
                            await self.yield_to_loop()
        finally:
            self._discard_transaction()

    def _handle_headers(self, payloads: list[bytes]) -> None:
        (self._message or self._begin_message()).add_headers(payloads, self._header_separator)
        if codec.HEADER in self._acknowledged_commands:
            self.output.append(codec.CONTINUE * len(payloads))

    def _handle_packet(self, command: int, payload: bytes) -> None:
        if command == codec.BODY:
            (self._message or self._begin_message()).add_body(payload)
        elif command == codec.MACROS:
            self._handle_macros(payload)
        elif command == codec.MAIL:
            self._discard_unfinished_transaction()
            self._envelope.has_mail_command = True
            self._envelope.sender = codec.parse_address(payload)
        elif command == codec.RCPT:
            max_count = self.processor.config.limits.recipients
            self._envelope.add_recipient(codec.parse_address(payload), max_count)
        elif command in (codec.ABORT, codec.NEXT_CLIENT):
            self._reset_transaction()
        elif command == codec.OPTIONS:
            flags, reply = codec.negotiate_options(payload)
            self._apply_flags(flags)
            self.output.append(reply)
            self._reset_transaction()
        elif command not in codec.IGNORED_COMMANDS:
            raise PeerError(f"unknown command {chr(command)!r}")
        if command in self._acknowledged_commands:
            self.output.append(codec.CONTINUE)

    def _handle_macros(self, payload: bytes) -> None:
        """Macros precede the command that their first byte names."""
        if payload.startswith(b"M"):
            self._discard_unfinished_transaction()
            self._envelope.sasl_login = codec.find_macro(payload, b"auth_authen")
        self._envelope.queue_id = codec.find_macro(payload, b"i") or self._envelope.queue_id

    def _apply_flags(self, flags: ProtocolFlag) -> None:
        self._acknowledged_commands = codec.list_acknowledged_commands(flags)
        # With HDR_LEADSPC, header values include the space after the colon, in both directions.
        has_leading_space = ProtocolFlag.HDR_LEADSPC in flags
        self._value_prefix = " " if has_leading_space else ""
        self._header_separator = b":" if has_leading_space else b": "

    def _begin_message(self) -> _Message:
        self._message = _Message(self.processor.config)
        self.reset_idle_timeout(self.processor.config.timeouts.data)
        return self._message

    async def _finish_message(self, last_chunk: bytes) -> None:
        message, envelope = self._message or self._begin_message(), self._envelope
        message.add_body(last_chunk)
        content = message.get_content()
        decision: Decision | SpoolFailure
        if isinstance(content, SpoolFailure):
            decision = content
        else:
            decision = await self.process_message(envelope.build_context(content))
        self.recorder.record_result(
            "milter", decision, message.start_time, queue_id=envelope.queue_id
        )
        if isinstance(decision, SpoolFailure):
            self.output.append(codec.encode_smtp_reply(FAILURE_REPLIES[decision]))
        elif decision.action is not Disposition.ACCEPTED:
            self.output.append(codec.encode_smtp_reply(FAILURE_REPLIES[decision.action]))
        else:
            self.output += self._encode_edits(decision, message), codec.CONTINUE
        self._reset_transaction()

    def _encode_edits(self, decision: Decision, message: _Message) -> bytes:
        # Highest index first, since MTAs differ on whether a deleted header keeps its index.
        deletions = [
            codec.encode_header_deletion(name, index)
            for name, count in message.removable_header_counts.items()
            if name in OWN_HEADER_NAMES or name in decision.removed_header_names
            for index in range(count, 0, -1)
        ]
        insertions = [
            codec.encode_header_insertion(name, self._value_prefix + value)
            for name, value in reversed(decision.headers)
        ]
        return b"".join(deletions + insertions)

    def _discard_unfinished_transaction(self) -> None:
        """MAIL starts a new transaction, even if the MTA did not abort the previous one."""
        if self._envelope.has_mail_command or self._envelope.recipients or self._message:
            self._reset_transaction()

    def _reset_transaction(self) -> None:
        self._discard_transaction()
        self.reset_idle_timeout(self.processor.config.timeouts.milter)

    def _discard_transaction(self) -> None:
        if self._message:
            self._message.spool.close()
        self._message, self._envelope = None, _Envelope()
