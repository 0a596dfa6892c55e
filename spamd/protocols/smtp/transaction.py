"""One mail transaction, from MAIL to the last reply. Only the next hop's 2xx is a success.

The envelope is forwarded as it arrives. If the recipients then need different copies, that next hop
transaction is abandoned before DATA, and each copy gets its own.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing

from spamd.delivery.next_hop import Command, Delivery, NextHopError, Reply
from spamd.message import header_edits
from spamd.message.buffer import Buffer
from spamd.metrics import NEXT_HOP_RESULTS, RESULTS
from spamd.pipeline.context import MessageContext
from spamd.pipeline.decision import FAILURE_REPLIES, Decision, Disposition, MessageCopy
from spamd.pipeline.processor import MessageProcessor
from spamd.pipeline.spool import SpoolFailure

REPLIES = {reason: Reply.from_line(line) for reason, line in FAILURE_REPLIES.items()}

_NEXT_HOP_UNAVAILABLE = Reply.from_line("451 4.4.0 The next hop is not available, try again later")

log = logging.getLogger("spamd")


def record_next_hop_error(processor: MessageProcessor, error: NextHopError) -> None:
    processor.recorder.metrics.add(NEXT_HOP_RESULTS, "failed")
    log.warning("next hop %s: %s", processor.config.next_hop, error)


class Transaction:
    def __init__(
        self,
        processor: MessageProcessor,
        protocol: str,
        begin_delivery: Callable[[], Delivery],
        queue_id: str,
        max_recipients: int,
    ) -> None:
        # The commands that the next hop accepted.
        self.mail_command: Command | None = None
        self.rcpt_commands: list[Command] = []
        self.has_deferred_recipient = False
        self.failure_reply: Reply | None = None  # once set, the reply to every RCPT and DATA
        # While copies are being sent: each recipient's reply, which defers until it is known.
        self.copy_replies: list[Reply] = []
        self._processor = processor
        self._recorder = processor.recorder
        self._protocol = protocol
        self._begin_delivery = begin_delivery
        self._delivery = begin_delivery()
        self._queue_id = queue_id
        self._max_recipients = max_recipients
        self._start_time = time.perf_counter()
        self._next_hop_seconds = 0.0
        self._decision: Decision | SpoolFailure | None = None
        self._result = Disposition.DEFERRED
        self._recipient_results: list[Disposition] = []  # empty if all replies are alike

    @property
    def remaining_recipient_count(self) -> int:
        return self._max_recipients - len(self.rcpt_commands)

    async def forward_envelope(self, commands: list[Command]) -> list[Reply]:
        """Send MAIL and RCPT commands to the next hop, and return a reply for each."""
        try:
            replies = await self._measure_next_hop(self._delivery.send_envelope(commands))
        except Exception as error:
            return [self._fail(self._handle_error(error))] * len(commands)
        for command, reply in zip(commands, replies, strict=True):
            if not self.mail_command:
                if reply.code_class != 2:
                    self._recorder.metrics.add(NEXT_HOP_RESULTS, _summarize_replies([reply]))
                    return [self._fail(reply)] * len(commands)
                self.mail_command = command
            elif reply.code_class == 2:
                self.rcpt_commands.append(command)
            elif reply.code_class == 4:
                self.has_deferred_recipient = True
        return replies

    async def deliver_message(
        self,
        content: Buffer | SpoolFailure,
        process_message: Callable[[MessageContext], Awaitable[Decision]],
    ) -> list[Reply]:
        """Score the message, and send it if it is accepted. Return a reply for each recipient."""
        recipient_count = len(self.rcpt_commands)
        if isinstance(content, SpoolFailure):
            self._decision = content
            replies = [REPLIES[content]] * recipient_count
        else:
            try:
                self._decision = await process_message(self._build_context(content))
                replies = await self._apply_decision(content, self._decision)
            except Exception as error:
                replies = [self._handle_error(error)] * recipient_count
        self._result = _summarize_replies(replies)
        if replies.count(replies[0]) < len(replies):
            self._recipient_results = [_summarize_replies([reply]) for reply in replies]
        return replies

    def close(self) -> None:
        """End the transaction in any state, and record its message if one was received."""
        self._delivery.close()
        if self._decision:
            self._recorder.record_result(
                self._protocol,
                self._decision,
                self._start_time,
                self._result,
                queue_id=self._queue_id,
                next_hop_seconds=self._next_hop_seconds,
                recipient_results=self._recipient_results,
            )
        elif self.has_deferred_recipient and not (self.rcpt_commands or self.failure_reply):
            self._recorder.metrics.add(RESULTS, self._protocol, Disposition.DEFERRED)

    def _build_context(self, content: Buffer) -> MessageContext:
        assert self.mail_command
        return MessageContext(
            self._protocol,
            content,
            sender=self.mail_command.address,
            recipients=tuple([command.address for command in self.rcpt_commands]),
            queue_id=self._queue_id,
        )

    async def _apply_decision(self, content: Buffer, decision: Decision) -> list[Reply]:
        recipient_count = len(self.rcpt_commands)
        if decision.copies:
            return await self._measure_next_hop(self._deliver_copies(content, decision.copies))
        if decision.action is not Disposition.ACCEPTED:
            return [REPLIES[decision.action]] * recipient_count
        return await self._measure_next_hop(
            self._send_message(self._delivery, content, decision, recipient_count)
        )

    async def _deliver_copies(self, content: Buffer, copies: Sequence[MessageCopy]) -> list[Reply]:
        """Send the copies concurrently. In sequence, their timeouts would add up to more than the
        client's, and it would send the delivered ones again."""
        self._delivery.close()
        self.copy_replies = [_NEXT_HOP_UNAVAILABLE] * len(self.rcpt_commands)
        async with asyncio.TaskGroup() as tasks:
            for copy in copies:
                tasks.create_task(self._deliver_copy(content, copy))
        replies, self.copy_replies = self.copy_replies, []
        return replies

    async def _deliver_copy(self, content: Buffer, copy: MessageCopy) -> None:
        indices, decision = copy
        if decision.action is not Disposition.ACCEPTED:
            self._set_copy_replies(indices, [REPLIES[decision.action]] * len(indices))
            return
        assert self.mail_command
        commands = [self.mail_command, *[self.rcpt_commands[index] for index in indices]]
        try:
            with closing(self._begin_delivery()) as delivery:
                mail_reply, *rcpt_replies = await delivery.send_envelope(commands)
                if mail_reply.code_class != 2:
                    rcpt_replies = [mail_reply] * len(indices)
                accepted_indices = []
                for index, reply in zip(indices, rcpt_replies, strict=True):
                    if reply.code_class == 2:
                        accepted_indices.append(index)
                    else:
                        self.copy_replies[index] = reply
                if not accepted_indices:
                    self._recorder.metrics.add(NEXT_HOP_RESULTS, _summarize_replies(rcpt_replies))
                    return
                replies = await self._send_message(
                    delivery, content, decision, len(accepted_indices)
                )
                self._set_copy_replies(accepted_indices, replies)
        except Exception as error:
            self._handle_error(error)  # its recipients are still deferred

    def _set_copy_replies(self, indices: Sequence[int], replies: list[Reply]) -> None:
        for index, reply in zip(indices, replies, strict=True):
            self.copy_replies[index] = reply

    async def _send_message(
        self, delivery: Delivery, content: Buffer, decision: Decision, recipient_count: int
    ) -> list[Reply]:
        chunks = header_edits.generate_chunks(
            content, decision.build_edits(content, delivery.headers)
        )
        try:
            replies = await delivery.send_message(chunks, recipient_count)
        except NextHopError as error:
            missing_count = recipient_count - len(error.replies)
            return [*error.replies, *[self._handle_error(error)] * missing_count]
        self._recorder.metrics.add(NEXT_HOP_RESULTS, _summarize_replies(replies))
        return replies

    async def _measure_next_hop(self, operation: Awaitable[list[Reply]]) -> list[Reply]:
        start_time = time.perf_counter()
        try:
            return await operation
        finally:
            self._next_hop_seconds += time.perf_counter() - start_time

    def _handle_error(self, error: Exception) -> Reply:
        """Record the error, and return its reply. Every error defers."""
        if isinstance(error, NextHopError):
            record_next_hop_error(self._processor, error)
            return _NEXT_HOP_UNAVAILABLE
        self._recorder.record_exception("internal", error)
        return REPLIES[Disposition.DEFERRED]

    def _fail(self, reply: Reply) -> Reply:
        self.failure_reply = reply
        self._delivery.close()
        self._recorder.metrics.add(RESULTS, self._protocol, _summarize_replies([reply]))
        return reply


def _summarize_replies(replies: list[Reply]) -> Disposition:
    """Return DEFERRED if any reply is 4xx, else ACCEPTED if any is 2xx, else REJECTED."""
    code_classes = {reply.code_class for reply in replies}
    if 4 in code_classes:
        return Disposition.DEFERRED
    return Disposition.ACCEPTED if 2 in code_classes else Disposition.REJECTED
