"""One client connection to an SMTP or LMTP server. Every wait has a timeout.

Replies are validated as they arrive, and an unsolicited one closes the connection. An early reply
is therefore never mistaken for the reply to a later command.
"""

import asyncio
import enum
import os
import socket
import ssl
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import cast

from spamd.config.schema import Timeouts
from spamd.config.values import Destination
from spamd.delivery import tls, wire
from spamd.delivery.deadline import Deadline
from spamd.delivery.next_hop import Extensions, NextHopError, Reply

_QUIT_TIMEOUT_SECONDS = 1


class _State(enum.Enum):
    READY = enum.auto()
    # Sending or awaiting replies. A cancelled operation leaves this state set, so it is not reused.
    BUSY = enum.auto()
    CLOSED = enum.auto()


class NextHopConnection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, timeouts: Timeouts, on_lost: Callable[[NextHopConnection], None]) -> None:
        self.extensions: Extensions = {}
        self._timeouts = timeouts
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._reply_reader = wire.ReplyReader()
        self._deadline = Deadline(self._handle_timeout)
        self._state = _State.BUSY
        self._close_reason = ""
        self._is_write_paused = False
        self._waiter: asyncio.Future[None] | None = None
        self._replies: list[Reply] = []
        self._pending_reply_count = 1  # the greeting
        self._expected_class = 2  # 4xx and 5xx are always valid too
        self._reply_timeout: float = timeouts.next_hop

    @property
    def is_reusable(self) -> bool:
        """Whether the connection is open and ready for a command."""
        return self._state is _State.READY

    async def open(self, destination: Destination, ca_file: Path | None) -> None:
        address = destination.address
        assert address
        try:
            async with asyncio.timeout(self._timeouts.next_hop):
                if address.path:
                    await self._loop.create_unix_connection(lambda: self, str(address.path))
                else:
                    await self._loop.create_connection(lambda: self, address.host, address.port)
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
            raise NextHopError(f"cannot connect: {reason or 'timed out'}") from None
        await self.perform_handshake(destination, ca_file)

    async def perform_handshake(self, destination: Destination, ca_file: Path | None) -> None:
        """Read the greeting, start TLS if `destination` requires it, and read the extensions."""
        assert destination.address
        hello = f"{'LHLO' if destination.scheme == 'lmtp' else 'EHLO'} {socket.gethostname()}"
        try:
            [greeting] = await self._read_replies()
            if not greeting.wire.startswith(b"220"):
                raise NextHopError(f"unexpected greeting {greeting}: expected 220")
            if destination.tls:
                await self._send_required_command(hello)
                await self._start_tls(destination.address.host, ca_file)
            self.extensions = wire.parse_extensions(await self._send_required_command(hello))
        except BaseException:
            self.abort()
            raise

    async def _send_required_command(self, line: str) -> Reply:
        [reply] = await self.send_commands([line.encode()])
        if reply.code_class != 2:
            raise NextHopError(f"{line.split()[0]} failed with {reply}")
        return reply

    async def _start_tls(self, host: str, ca_file: Path | None) -> None:
        await self._send_required_command("STARTTLS")
        # RFC 3207 4.2: discard everything that was received in plaintext.
        self._reply_reader = wire.ReplyReader()
        if self._state is _State.CLOSED:
            raise NextHopError(f"in plaintext after STARTTLS: {self._close_reason}")
        try:
            transport = await self._loop.start_tls(
                self._transport,
                self,
                tls.get_client_context(ca_file),
                server_hostname=host,
                ssl_handshake_timeout=self._timeouts.next_hop,
            )
        except ssl.SSLCertVerificationError as error:
            hint = f"its certificate must name {host}, and next_hop_ca must contain its issuer's"
            raise NextHopError(f"TLS failed: {error.verify_message}; {hint}") from None
        except OSError as error:
            raise NextHopError(f"TLS failed: {error}") from None
        self._transport = cast(asyncio.Transport, transport)

    async def send_commands(self, lines: list[bytes], expected_class: int = 2) -> list[Reply]:
        """Send commands, pipelined if the server supports that. Return a reply for each."""
        if len(lines) > 1 and "PIPELINING" not in self.extensions:
            return [(await self.send_commands([line], expected_class))[0] for line in lines]
        self._expected_class = expected_class
        self._write(b"\r\n".join(lines) + b"\r\n", len(lines), self._timeouts.next_hop)
        return await self._read_replies()

    async def send_data(self, chunks: Iterable[bytes], reply_count: int) -> list[Reply]:
        """Send the message after a 354 reply, and return `reply_count` replies."""
        if self._state is _State.READY:
            self._state = _State.BUSY  # QUIT would be message data now, even if `chunks` raises
        self._expected_class = 2
        for chunk, is_last in wire.encode_data(chunks):
            if is_last:
                self._write(chunk, reply_count, self._timeouts.next_hop_data)
            else:
                self._write(chunk, 0, self._timeouts.next_hop)
                await asyncio.sleep(0)  # let other sessions run between chunks
                while self._is_write_paused and self._state is _State.BUSY:
                    await self._create_waiter()
        return await self._read_replies()

    def _write(self, data: bytes, reply_count: int, timeout_seconds: float) -> None:
        if self._state is _State.CLOSED or self._transport.is_closing():
            self.abort("connection lost")
            raise NextHopError(self._close_reason)
        self._state = _State.BUSY
        self._pending_reply_count, self._reply_timeout = reply_count, timeout_seconds
        self._deadline.set(timeout_seconds)
        self._transport.write(data)

    async def _read_replies(self) -> list[Reply]:
        """Once all replies have arrived they are valid, even if the connection then fails."""
        while self._pending_reply_count and self._state is _State.BUSY:
            await self._create_waiter()
        replies, self._replies = self._replies, []
        if self._pending_reply_count:
            raise NextHopError(self._close_reason, replies)
        if self._state is _State.BUSY:
            self._state = _State.READY
        return replies

    def _create_waiter(self) -> asyncio.Future[None]:
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake_waiter(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def set_idle_timeout(self, timeout_seconds: float) -> None:
        self._deadline.set(timeout_seconds)

    def close(self) -> None:
        """Send QUIT if the connection is ready for a command, and otherwise abort."""
        if self._state is _State.READY and not self._transport.is_closing():
            self._state = _State.CLOSED
            self._deadline.set(_QUIT_TIMEOUT_SECONDS)
            self._transport.write(b"QUIT\r\n")
        else:
            self.abort()

    def abort(self, reason: str = "connection closed") -> None:
        self._state = _State.CLOSED
        self._close_reason = self._close_reason or reason
        self._deadline.cancel()
        self._transport.abort()
        self._wake_waiter()

    def _handle_timeout(self) -> None:
        if self._state is _State.READY:
            self.close()
        else:
            self.abort("timed out")

    def _validate_reply(self, reply: Reply) -> None:
        if reply.code_class == 4 and reply.wire.startswith(b"421"):
            raise NextHopError(f"server is closing the connection: {reply}")
        if not self._pending_reply_count:
            raise NextHopError(f"unsolicited SMTP reply {reply}")
        if reply.code_class < 4 and reply.code_class != self._expected_class:
            raise NextHopError(
                f"unexpected SMTP reply {reply}: expected {self._expected_class}xx, 4xx or 5xx"
            )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._deadline.set(self._reply_timeout)

    def data_received(self, data: bytes) -> None:
        try:
            for reply in self._reply_reader.feed(data):
                self._validate_reply(reply)
                self._replies.append(reply)
                self._pending_reply_count -= 1
                if self._pending_reply_count:
                    self._deadline.set(self._reply_timeout)
                else:
                    self._deadline.clear()
                    self._wake_waiter()
        except NextHopError as error:
            self.abort(str(error))

    def pause_writing(self) -> None:
        self._is_write_paused = True

    def resume_writing(self) -> None:
        self._is_write_paused = False
        self._wake_waiter()

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_lost(self)
        self.abort("connection lost")
