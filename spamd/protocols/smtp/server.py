"""The only module that depends on aiosmtpd.

aiosmtpd accepts the connection, greets, reads and limits command lines, and dispatches them to the
`smtp_VERB` methods. This subclass replaces the behaviour that would lose or delay mail: a
permanent 500 for any exception, an idle timer that closes during a transaction without a reply,
and a half-close that cancels the transaction.

tests/protocols/test_aiosmtpd.py covers every private member that is used here.
"""

import asyncio
import functools
import logging
import socket
import ssl
from typing import Any, NoReturn, cast

import aiosmtpd.smtp
from aiosmtpd.smtp import SMTP

from spamd.pipeline.processor import MessageProcessor
from spamd.protocols.connection_limiter import ConnectionLimiter
from spamd.protocols.session import ProtocolSession
from spamd.protocols.smtp.codec import MAX_COMMAND_BYTES

_HOSTNAME = socket.gethostname()  # without it, aiosmtpd calls getfqdn() for each connection
_MAX_UNFLUSHED_REPLIES = 100
# aiosmtpd's replies have no enhanced status codes, and one of them echoes the client's input.
_REPLY_REPLACEMENTS = {
    "500 Command line too long": "500 5.5.2 Command line too long",
    "500 Error: bad syntax": "500 5.5.2 No command",
    "500 Error: command": "500 5.5.2 Command not recognized",
}

logging.getLogger("mail.log").disabled = True  # aiosmtpd logs client input, even at WARNING
aiosmtpd.smtp.sanitized_log = lambda *_, **__: None  # it formats each command for that logger


@functools.cache
def _list_command_methods(session_type: type) -> list[str]:
    return [name for name in vars(session_type) if name.startswith("smtp_")]


class AiosmtpdSession(ProtocolSession, SMTP):
    """The commands are exactly the `smtp_VERB` methods that the subclass itself defines."""

    command_size_limit = MAX_COMMAND_BYTES
    line_length_limit = 64 * 1024  # the StreamReader's limit: it pauses reading at twice this

    def __init__(self, processor: MessageProcessor, limiter: ConnectionLimiter) -> None:
        ProtocolSession.__init__(self, processor, limiter)
        SMTP.__init__(
            self,
            handler=self,  # it has no handle_VERB hooks, and its dir() is fast
            enable_SMTPUTF8=True,
            hostname=_HOSTNAME,
            ident=f"{'LMTP' if limiter.protocol == 'lmtp' else 'ESMTP'} spamd",
            loop=asyncio.get_running_loop(),
        )
        self._timeout_handle = cast(asyncio.TimerHandle, self.deadline)  # cancelled on disconnect

    def __dir__(self) -> list[str]:
        # aiosmtpd finds its commands with dir(), for each connection. This is faster than the
        # default, and leaves out its AUTH, EXPN and HELP.
        return _list_command_methods(type(self))

    @property
    def input_buffer(self) -> bytearray:
        """The received bytes that have not been read. StreamReader has no peek or unread."""
        return cast(bytearray, self.reader._buffer)  # type: ignore[attr-defined]

    def create_protocol(self) -> asyncio.BaseProtocol:
        return self

    async def serve(self) -> None:
        await SMTP._handle_client(self)

    async def send_reply(self, reply: str) -> None:
        self.output.append(f"{reply}\r\n".encode())
        await self.finish_command()

    async def finish_command(self) -> None:
        """Restart the command timeout, and send the output unless a pipelined command follows."""
        self.reset_idle_timeout(self.processor.config.timeouts.command)
        if b"\n" not in self.input_buffer:
            await self.flush_output()
        elif len(self.output) >= _MAX_UNFLUSHED_REPLIES:
            await self.yield_to_loop()

    def end_session(self, error_reply: bytes = b"") -> NoReturn:
        """Close, and leave aiosmtpd's command loop without running any buffered command."""
        if error_reply:
            self.close_with_reply(error_reply)
        else:
            self.close()
        raise ConnectionResetError

    async def start_tls(self, context: ssl.SSLContext) -> None:
        """Reply 220 and perform the handshake. aiosmtpd's own has no configurable timeout."""
        timeout_seconds = self.processor.config.timeouts.command
        cast(asyncio.Transport, self.writer.transport).pause_reading()
        self.input_buffer.clear()  # RFC 3207 4.2: discard what was received in plaintext
        await self.send_reply("220 2.0.0 Ready to start TLS")
        try:
            await self.writer.start_tls(context, ssl_handshake_timeout=timeout_seconds)
        except OSError:
            # A failed handshake closes the transport without notifying the protocol.
            self.writer.transport.abort()
            self.connection_lost(None)
            raise ConnectionResetError from None
        self.reset_idle_timeout(timeout_seconds)

    async def push(self, status: str | bytes) -> None:
        """Send a reply that aiosmtpd generated."""
        assert isinstance(status, str)
        if not status:  # from handle_exception
            raise ConnectionResetError
        if status.startswith("502"):
            self.end_session(b"502 5.5.1 Too many unrecognized commands, goodbye\r\n")
        await self.send_reply(_REPLY_REPLACEMENTS.get(status.partition(' "')[0], status))

    async def handle_exception(self, error: Exception) -> str:
        self.close_on_error(error)
        return ""

    def eof_received(self) -> bool | None:
        """A client that half-closes still gets its replies, except over TLS."""
        return asyncio.StreamReaderProtocol.eof_received(self)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        # Without these reference cycles, the session is freed without a garbage collection.
        self._smtp_methods.clear()
        self.event_handler = self._client_connected_cb = None

    async def _handle_client(self) -> None:
        writer = self._writer
        # The command loop calls _writer.close() when it exits. Our close() allows lingering.
        self._writer = cast(asyncio.StreamWriter, self)
        await self.run(self._reader, writer)
        self._writer = writer

    def _reset_timeout(self, duration: Any = None) -> None:
        """Disable aiosmtpd's idle timer, which `deadline` replaces."""
