"""The SMTP and LMTP command handlers.

MAIL and RCPT are forwarded to the next hop unchanged. Pipelined ones are forwarded in one write.
"""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial

from spamd.config.schema import TlsConfig
from spamd.delivery.next_hop import Command, Extensions, NextHop, NextHopError, Reply
from spamd.delivery.tls import get_server_context
from spamd.message.buffer import Buffer
from spamd.metrics import ERRORS, RESULTS
from spamd.pipeline.decision import Disposition
from spamd.pipeline.processor import MessageProcessor
from spamd.pipeline.spool import Spool, SpoolFailure
from spamd.protocols.connection_limiter import ConnectionLimiter, RejectionReason
from spamd.protocols.session import CloseReason, Interruption
from spamd.protocols.smtp import codec
from spamd.protocols.smtp.server import AiosmtpdSession
from spamd.protocols.smtp.transaction import REPLIES, Transaction, record_next_hop_error

# Advertised only if the next hop advertises them. CHUNKING never is: BDAT is not implemented.
_PROXIED_EXTENSIONS = ("8BITMIME", "SMTPUTF8", "DSN", "ENHANCEDSTATUSCODES")
_MAX_PIPELINED_COMMANDS = 100
_CLOSE_REPLIES: dict[CloseReason, bytes] = {
    # Not 554: a mistake in the allow list must not bounce mail.
    RejectionReason.NOT_ALLOWED: b"421 4.7.1 Access denied\r\n",
    RejectionReason.TOO_MANY: b"421 4.3.2 Too many connections, try again later\r\n",
    Interruption.SHUTDOWN: b"421 4.3.2 Shutting down, try again later\r\n",
    Interruption.TIMEOUT: b"421 4.4.2 Timed out\r\n",
    Interruption.INTERNAL_ERROR: b"421 4.3.0 The filter failed, try again later\r\n",
}

log = logging.getLogger("spamd")


class SmtpSession(AiosmtpdSession):
    def __init__(
        self,
        processor: MessageProcessor,
        limiter: ConnectionLimiter,
        get_next_hop: Callable[[], NextHop],
    ) -> None:
        super().__init__(processor, limiter)
        self._get_next_hop = get_next_hop
        self._is_lmtp = limiter.protocol == "lmtp"
        self._advertised_extensions: list[str] | None = None  # None before HELO, EHLO or LHLO
        self._xforward: dict[str, str] = {}
        self._transaction: Transaction | None = None
        self._transaction_count = 0
        self._is_encrypted = False

    @property
    def has_open_message(self) -> bool:
        return self._transaction is not None and not self._transaction.failure_reply

    def format_close_reply(self, reason: CloseReason) -> bytes:
        # Without its reply, the client would send a copy that was delivered again.
        replies = self._transaction.copy_replies if self._transaction else []
        return b"".join([reply.wire for reply in replies]) + _CLOSE_REPLIES[reason]

    async def serve(self) -> None:
        try:
            await super().serve()
        finally:
            self._end_transaction()

    async def smtp_HELO(self, hostname: str | None) -> None:
        if self._is_lmtp:
            return await self._reject_command("500 5.5.1 This is LMTP: use LHLO")
        self._reset_state()
        self._advertised_extensions = []
        return await self.send_reply(f"250 {self.hostname}")

    async def smtp_EHLO(self, hostname: str | None) -> None:
        if self._is_lmtp:
            return await self._reject_command("500 5.5.1 This is LMTP: use LHLO")
        return await self._advertise_extensions()

    async def smtp_LHLO(self, hostname: str | None) -> None:
        if not self._is_lmtp:
            return await self._reject_command("500 5.5.1 This is SMTP: use EHLO")
        return await self._advertise_extensions()

    async def smtp_STARTTLS(self, arg: str | None) -> None:
        if not (tls := self._get_available_tls()):
            return await self._reject_command("502 5.5.1 STARTTLS is not offered")
        self._reset_state()
        try:
            context = get_server_context(tls)
        except OSError as error:
            log.error("cannot load the TLS certificate %s: %s", tls.certificate, error)
            return await self.send_reply("454 4.7.0 TLS is not available")
        self._advertised_extensions, self._is_encrypted = None, True
        return await self.start_tls(context)

    async def smtp_XFORWARD(self, arg: str | None) -> None:
        if self.has_open_message:
            return await self._reject_command("503 5.5.1 XFORWARD comes before MAIL")
        if not (attributes := codec.parse_xforward(arg or "")):
            return await self._reject_command("501 5.5.4 Syntax: XFORWARD name=value...")
        self._xforward |= attributes
        return await self.send_reply("250 2.0.0 Ok")

    async def smtp_MAIL(self, arg: str | None) -> None:
        if self._advertised_extensions is None:
            hello = "LHLO" if self._is_lmtp else "EHLO"
            return await self._reject_command(f"503 5.5.1 Send {hello} first")
        if self.has_open_message:
            return await self._reject_command("503 5.5.1 Nested MAIL command")
        if (tls := self._get_available_tls()) and tls.required:
            # Not RFC 3207's 530: a misconfigured client must not bounce its mail.
            return await self._reject_command("430 4.7.0 Send STARTTLS first")
        if self.limiter.is_shutting_down and self._transaction_count:
            self.end_session(_CLOSE_REPLIES[Interruption.SHUTDOWN])
        self._end_transaction()
        if not (command := codec.parse_envelope_command("MAIL", arg or "")):
            return await self._reject_command("501 5.5.4 Syntax: MAIL FROM:<address>")
        if command.declared_size > self.processor.config.limits.message_size:
            self.recorder.metrics.add(ERRORS, SpoolFailure.TOO_LARGE)
            return await self._send_replies([REPLIES[SpoolFailure.TOO_LARGE]])
        self._transaction = self._begin_transaction(self._advertised_extensions)
        return await self._forward_command(self._transaction, command)

    async def smtp_RCPT(self, arg: str | None) -> None:
        if not (transaction := self._transaction):
            return await self._reject_command("503 5.5.1 Send MAIL first")
        if not (command := codec.parse_envelope_command("RCPT", arg or "")):
            return await self._reject_command("501 5.5.4 Syntax: RCPT TO:<address>")
        if transaction.failure_reply:
            return await self._send_replies([transaction.failure_reply])
        if transaction.remaining_recipient_count <= 0:
            return await self.send_reply("452 4.5.3 Too many recipients, send the rest again")
        return await self._forward_command(transaction, command)

    async def smtp_DATA(self, arg: str | None) -> None:
        if not (transaction := self._transaction):
            return await self._reject_command("503 5.5.1 Send MAIL first")
        if transaction.failure_reply:
            return await self._send_replies([transaction.failure_reply])
        if not transaction.rcpt_commands:
            status = "451 4.5.1" if transaction.has_deferred_recipient else "503 5.5.1"
            return await self.send_reply(f"{status} No recipient was accepted")
        self.output.append(b"354 End data with <CR><LF>.<CR><LF>\r\n")
        replies = await transaction.deliver_message(await self._read_data(), self.process_message)
        # RFC 2033 4.2: one reply for each accepted recipient, even when the data is rejected.
        self.output += [reply.wire for reply in (replies if self._is_lmtp else replies[:1])]
        self._end_transaction()
        await self.finish_command()
        if self.input_buffer:
            await self.yield_to_loop()
        return None

    async def smtp_BDAT(self, arg: str | None) -> None:
        # Its payload follows immediately, and must not be executed as commands.
        self.recorder.metrics.add(ERRORS, "protocol")
        self.end_session(b"421 4.5.1 BDAT is not offered\r\n")

    async def smtp_RSET(self, arg: str | None) -> None:
        self._reset_state()
        await self.send_reply("250 2.0.0 Ok")

    async def smtp_NOOP(self, arg: str | None) -> None:
        await self.send_reply("250 2.0.0 Ok")

    async def smtp_VRFY(self, arg: str | None) -> None:
        await self.send_reply("252 2.0.0 Cannot verify the address")

    async def smtp_QUIT(self, arg: str | None) -> None:
        self.output.append(b"221 2.0.0 Bye\r\n")
        self.reset_idle_timeout(self.processor.config.timeouts.command)
        self.end_session()

    async def _advertise_extensions(self) -> None:
        self._reset_state()
        self.deadline.clear()
        try:
            extensions = await self._get_next_hop().get_extensions()
        except NextHopError as error:
            # Advertising fewer extensions would make the client bounce or re-encode mail.
            record_next_hop_error(self.processor, error)
            self.recorder.metrics.add(RESULTS, self.limiter.protocol, Disposition.DEFERRED)
            self.end_session(b"421 4.4.1 The next hop is not available, try again later\r\n")
        self._advertised_extensions = [name for name in _PROXIED_EXTENSIONS if name in extensions]
        lines = [self.hostname, "PIPELINING"]
        if "SIZE" in extensions:
            lines.append(f"SIZE {self._compute_size_limit(extensions)}")
        lines += self._advertised_extensions
        if self._get_available_tls():
            lines.append("STARTTLS")
        last_line = f"250 XFORWARD {' '.join(codec.XFORWARD_NAMES)}"
        await self.send_reply("".join([f"250-{line}\r\n" for line in lines]) + last_line)

    def _compute_size_limit(self, extensions: Extensions) -> int:
        local_limit = self.processor.config.limits.message_size
        next_hop_limit = int(extensions["SIZE"][:20]) if extensions["SIZE"].isdecimal() else 0
        return min(local_limit, next_hop_limit or local_limit)

    def _get_available_tls(self) -> TlsConfig | None:
        """Return the listener's TLS settings, unless the session is already encrypted."""
        listener = self.processor.config.lmtp if self._is_lmtp else self.processor.config.smtp
        return listener.tls if listener and not self._is_encrypted else None

    def _begin_transaction(self, required_extensions: list[str]) -> Transaction:
        next_hop = self._get_next_hop()
        xforward, self._xforward = self._xforward, {}
        self._transaction_count += 1
        max_recipients = self.processor.config.limits.recipients
        if next_hop.has_per_recipient_replies and not self._is_lmtp:
            max_recipients = 1  # SMTP's single reply to the data cannot report mixed results
        begin_delivery = partial(next_hop.begin_delivery, required_extensions, xforward)
        queue_id = xforward.get("IDENT", "")
        return Transaction(
            self.processor, self.limiter.protocol, begin_delivery, queue_id, max_recipients
        )

    async def _forward_command(self, transaction: Transaction, command: Command) -> None:
        """Forward `command`, together with the RCPT commands that are pipelined after it."""
        commands, buffer = [command], self.input_buffer
        max_count = min(transaction.remaining_recipient_count, _MAX_PIPELINED_COMMANDS)
        while buffer and len(commands) < max_count and (rcpt := codec.pop_rcpt_command(buffer)):
            commands.append(rcpt)
        self.deadline.clear()
        await self._send_replies(await transaction.forward_envelope(commands))

    async def _read_data(self) -> Buffer | SpoolFailure:
        self.reset_idle_timeout(self.processor.config.timeouts.data)
        data_reader = codec.DataReader()
        with closing(Spool(self.processor.config)) as spool:
            while data_reader.remainder is None:
                if not (chunk := await self.read_chunk()):
                    raise ConnectionResetError
                spool.write(data_reader.feed(chunk))
            self.input_buffer[:0] = data_reader.remainder
            return spool.get_content()

    async def _send_replies(self, replies: list[Reply]) -> None:
        self.output += [reply.wire for reply in replies]
        await self.finish_command()

    async def _reject_command(self, reply: str) -> None:
        self.recorder.metrics.add(ERRORS, "protocol")
        await self.send_reply(reply)

    def _end_transaction(self) -> None:
        transaction, self._transaction = self._transaction, None
        if transaction:
            transaction.close()

    def _reset_state(self) -> None:
        self._end_transaction()
        self._xforward = {}
