"""What SMTP, LMTP, milter and spamc sessions share: admission, timeouts, flow control and shutdown.

A session is one task. `run` admits the client, awaits the protocol's `serve`, and closes the
connection. A timeout or a forced shutdown sends the protocol's close reply and cancels `serve`.
"""

import abc
import asyncio
import enum

from spamd.delivery.deadline import Deadline
from spamd.metrics import ERRORS
from spamd.pipeline.context import MessageContext
from spamd.pipeline.decision import Decision
from spamd.pipeline.processor import MessageProcessor
from spamd.protocols.connection_limiter import GRACE_SECONDS, ConnectionLimiter, RejectionReason
from spamd.protocols.errors import PeerError

_MAX_READ_BYTES = 1024 * 1024


class Interruption(enum.Enum):
    SHUTDOWN = enum.auto()
    TIMEOUT = enum.auto()
    INTERNAL_ERROR = enum.auto()


type CloseReason = PeerError | RejectionReason | Interruption


class _State(enum.Enum):
    OPEN = enum.auto()
    # Half-closed, and discarding input. Closing with unread input would send a TCP reset, which
    # can destroy the close reply.
    LINGERING = enum.auto()
    CLOSING = enum.auto()  # the transport is closing, and may still be sending


class ProtocolSession(abc.ABC):
    """A subclass appends replies to `output`, which `read_chunk` and `flush_output` send."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    _session_task: asyncio.Task[object]

    def __init__(self, processor: MessageProcessor, limiter: ConnectionLimiter) -> None:
        self.processor = processor
        self.recorder = processor.recorder
        self.limiter = limiter
        self.output: list[bytes] = []
        self.deadline = Deadline(self._handle_timeout)
        self._state = _State.OPEN

    @property
    @abc.abstractmethod
    def has_open_message(self) -> bool:
        """Whether a message is in progress, which a graceful shutdown waits for."""

    @abc.abstractmethod
    async def serve(self) -> None:
        """Run the protocol until the session ends."""

    @abc.abstractmethod
    def format_close_reply(self, reason: CloseReason) -> bytes:
        """Return the last bytes to send when the session ends abnormally."""

    def create_protocol(self) -> asyncio.BaseProtocol:
        """Return the asyncio protocol that runs this session on a new connection."""
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self.run)

    async def run(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        self.reader, self.writer, self._session_task = reader, writer, task
        try:
            await self._admit_and_serve()
            if self._state is _State.LINGERING:
                while await reader.read(_MAX_READ_BYTES):
                    pass
                writer.close()
            await writer.wait_closed()
        except OSError, asyncio.CancelledError:
            writer.transport.abort()
        finally:
            self.deadline.cancel()
            self.limiter.release_connection(self)
            del self._session_task

    async def _admit_and_serve(self) -> None:
        peer = self.writer.get_extra_info("peername")
        if reason := self.limiter.admit_connection(self, peer, self.processor.config):
            self.close_with_reply(self.format_close_reply(reason))
            return
        self.reset_idle_timeout(self.processor.config.timeouts.command)
        try:
            await self.serve()
        except Exception as error:
            self.close_on_error(error)
        except asyncio.CancelledError:
            if self._state is _State.OPEN:  # not cancelled by `_interrupt`
                raise
        self.close()

    async def read_chunk(self) -> bytes:
        """Send the output, and return the next input, or b"" at EOF."""
        await self.flush_output()
        return await self.reader.read(_MAX_READ_BYTES)

    async def flush_output(self) -> None:
        """Send the output, with back-pressure. Raise ConnectionResetError once closed."""
        transport = self.writer.transport
        if self._state is not _State.OPEN or transport.is_closing():
            raise ConnectionResetError
        self.processor.batch_queue.has_recent_activity = True
        if self.output:
            self._write_output()
            if transport.get_write_buffer_size():
                await self.writer.drain()

    async def yield_to_loop(self) -> None:
        """Send the output, and let other sessions run."""
        await self.flush_output()
        await asyncio.sleep(0)

    async def process_message(
        self, context: MessageContext, *, may_reject: bool = True
    ) -> Decision:
        """Run the pipeline with the idle timeout suspended. A sole client is never batched."""
        self.deadline.clear()
        batched = len(self.limiter.connections) > 1
        return await self.processor.process_message(context, batched=batched, may_reject=may_reject)

    def reset_idle_timeout(self, timeout_seconds: float) -> None:
        """Reset the timeout to `timeout_seconds`, or GRACE_SECONDS if idle during shutdown."""
        if self.limiter.is_shutting_down and not self.has_open_message:
            timeout_seconds = GRACE_SECONDS
        self.deadline.set(timeout_seconds)

    def begin_shutdown(self) -> None:
        if not self.has_open_message:
            self.deadline.set(GRACE_SECONDS)

    def force_close(self) -> None:
        self._interrupt(Interruption.SHUTDOWN)

    def close(self) -> None:
        """Close normally. The client has until the current deadline to read the output."""
        if self._state is _State.OPEN:
            self._state = _State.CLOSING
            if not self.writer.is_closing():
                self._write_output()
                self.writer.close()

    def close_with_reply(self, reply: bytes) -> None:
        """Send `reply`, and close within GRACE_SECONDS."""
        if self._state is not _State.OPEN:
            return
        self.output.append(reply)
        self.deadline.set(GRACE_SECONDS)
        if self.writer.is_closing() or not self.writer.can_write_eof():
            self.close()
        else:
            self._state = _State.LINGERING
            self._write_output()
            self.writer.write_eof()

    def close_on_error(self, error: Exception) -> None:
        if isinstance(error, PeerError):
            self.recorder.metrics.add(ERRORS, "protocol")
            self.close_with_reply(self.format_close_reply(error))
        elif isinstance(error, ConnectionError | asyncio.IncompleteReadError) or (
            isinstance(error, OSError) and self.writer.is_closing()
        ):
            self.close()
        else:
            # It is unknown which replies were sent, so the session cannot continue.
            self.recorder.record_exception("internal", error)
            self.close_with_reply(self.format_close_reply(Interruption.INTERNAL_ERROR))

    def _write_output(self) -> None:
        self.writer.transport.write(b"".join(self.output))
        self.output.clear()

    def _interrupt(self, reason: Interruption) -> None:
        if self._state is _State.OPEN:
            self.close_with_reply(self.format_close_reply(reason))
            self._session_task.cancel()

    def _handle_timeout(self) -> None:
        if self._state is not _State.OPEN:
            self._session_task.cancel()  # `run` aborts the connection
        elif self.limiter.is_shutting_down:
            self._interrupt(Interruption.SHUTDOWN)
        else:
            self.recorder.metrics.add(ERRORS, "timeout")
            self._interrupt(Interruption.TIMEOUT)
