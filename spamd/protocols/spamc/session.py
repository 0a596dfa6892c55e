"""One request in SpamAssassin's protocol, which uses one connection for each request."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from spamd.errors import UserError
from spamd.message import header_edits
from spamd.message.buffer import Buffer
from spamd.pipeline.context import MessageContext
from spamd.pipeline.decision import FAILURE_REPLIES, Decision, Disposition
from spamd.pipeline.learning import forget_items, learn_items
from spamd.pipeline.processor import MessageProcessor
from spamd.pipeline.spool import Spool, SpoolFailure
from spamd.protocols.access import is_restricted_socket
from spamd.protocols.connection_limiter import ConnectionLimiter, RejectionReason
from spamd.protocols.errors import PeerError
from spamd.protocols.session import CloseReason, ProtocolSession
from spamd.protocols.spamc import codec
from spamd.protocols.spamc.budget import BudgetExceededError, InflationBudget
from spamd.protocols.spamc.codec import Request, Status
from spamd.protocols.spamc.score import THRESHOLD, Score
from spamd.sources.item import SourceItem
from spamd.storage.errors import InvalidClassError, SuspendedUserError

_SPAMASSASSIN_HEADERS = ("X-Spam-Flag", "X-Spam-Status")


class SpamcSession(ProtocolSession):
    def __init__(
        self, processor: MessageProcessor, limiter: ConnectionLimiter, budget: InflationBudget
    ) -> None:
        super().__init__(processor, limiter)
        self._budget = budget
        self._start_time: float | None = None  # of the request's first byte
        self._has_started_response = False

    @property
    def has_open_message(self) -> bool:
        return self._start_time is not None

    def format_close_reply(self, reason: CloseReason) -> bytes:
        if self._has_started_response:
            return b""  # the client would read it as part of the message
        if isinstance(reason, PeerError):
            return codec.encode_error(Status.EX_PROTOCOL, str(reason))
        if reason is RejectionReason.NOT_ALLOWED:
            return codec.encode_error(Status.EX_NOPERM, "this address is not in spamc.allow")
        return codec.encode_error(Status.EX_TEMPFAIL, "try again later")

    async def serve(self) -> None:
        if not (first_chunk := await self.read_chunk()):
            return  # a TCP health check
        self._start_time = start_time = time.perf_counter()
        self.reset_idle_timeout(self.processor.config.timeouts.data)
        with self._budget.track_request(self.processor.config.limits.message_size) as charge:
            try:
                request, content = await self._read_request(first_chunk, charge)
            except BudgetExceededError:
                self.recorder.record_result("spamc", SpoolFailure.NO_SPACE, start_time)
                cause = "too much compressed mail at once; try again later"
                self.close_with_reply(codec.encode_error(Status.EX_TEMPFAIL, cause))
                return
            if isinstance(content, SpoolFailure):
                self.recorder.record_result("spamc", content, start_time)
                is_permanent = content is SpoolFailure.TOO_LARGE
                status = Status.EX_DATAERR if is_permanent else Status.EX_TEMPFAIL
                self.output.append(codec.encode_error(status, FAILURE_REPLIES[content]))
            elif request.command == "PING":
                self.output.append(codec.PONG)
            elif request.command == "TELL":
                self.output.append(await self._handle_tell(request, content))
            elif request.command != "SKIP":
                await self._handle_scan(request, content, start_time)

    async def _read_request(
        self, chunk: bytes, charge: Callable[[int, int], None]
    ) -> tuple[Request, Buffer | SpoolFailure]:
        request_reader, received_size = codec.RequestReader(), 0
        with closing(Spool(self.processor.config)) as spool:
            while True:
                received_size += len(chunk)
                for index, decoded_chunk in enumerate(request_reader.feed(chunk)):
                    spool.write(decoded_chunk)
                    if index:  # one compressed chunk is inflating into many
                        if spool.size > self.processor.config.limits.message_size:
                            raise PeerError("the message inflates past limits.message_size")
                        charge(received_size, spool.size)
                        await self.yield_to_loop()
                if request_reader.is_complete and request_reader.request:
                    return request_reader.request, spool.get_content()
                chunk = await self.read_chunk()

    async def _handle_scan(self, request: Request, content: Buffer, start_time: float) -> None:
        context = MessageContext("spamc", content, user=request.headers.get("user", ""))
        decision = await self.process_message(context, may_reject=False)
        self.reset_idle_timeout(self.processor.config.timeouts.data)
        try:
            for chunk in _build_response(request, content, decision):
                if self._has_started_response:
                    await self.yield_to_loop()
                self._has_started_response = True
                self.output.append(chunk)
        finally:
            self.recorder.record_result("spamc", decision, start_time)

    async def _handle_tell(self, request: Request, content: Buffer) -> bytes:
        if not is_restricted_socket(self.writer.transport):
            cause = "TELL needs a Unix socket that is not world-writable"
            return codec.encode_error(Status.EX_NOPERM, cause)
        headers, config = request.headers, self.processor.config
        items, user = [SourceItem("spamc", content)], headers.get("user")
        try:
            if "local" in headers.get("set", ""):
                label = headers.get("message-class", "")
                summary = await learn_items(config, label, items, "spamc", user)
                if summary.new_label_count:
                    return codec.encode_success("DidSet: local")
            elif "local" in headers.get("remove", ""):
                summary = await forget_items(config, items, user)
                if summary.forgotten:
                    return codec.encode_success("DidRemove: local")
        except SuspendedUserError as error:
            return codec.encode_error(Status.EX_NOPERM, str(error))
        except UserError as error:
            status = Status.EX_USAGE if isinstance(error, InvalidClassError) else Status.EX_TEMPFAIL
            return codec.encode_error(status, str(error))
        return codec.encode_success()  # no change, or the request named only remote databases


def _build_response(request: Request, raw: Buffer, decision: Decision) -> Iterable[bytes]:
    if decision.action is Disposition.DEFERRED:
        return [codec.encode_error(Status.EX_TEMPFAIL, "scoring failed")]
    score = Score.from_outcome(decision.outcome)
    if request.command == "CHECK":
        return [codec.encode_success(score.spam_header)]
    if request.command in ("PROCESS", "HEADERS"):
        include_body = request.command == "PROCESS"
        return _generate_edited_message(raw, decision, score, include_body=include_body)
    body = b""
    if request.command == "SYMBOLS":
        body = score.symbol.encode()
    elif request.command == "REPORT" or score.is_spam:
        lines = [
            f"{name.removeprefix('X-Spam-')}: {value}"
            for name, value in decision.headers
            if score.is_spam or name != "X-Spam-Flag"
        ]
        body = "\n".join(
            [f"Points: {score.points:.1f} of {THRESHOLD}", *lines, "", score.rule_table]
        ).encode()
    # Exim uses version 1.2, and accepts no header but Spam.
    length_headers = [f"Content-length: {len(body)}"] if request.version >= 1.3 else []
    return [codec.encode_success(score.spam_header, *length_headers) + body]


def _generate_edited_message(
    raw: Buffer, decision: Decision, score: Score, *, include_body: bool
) -> Iterator[bytes]:
    headers = [header for header in decision.headers if header[0] not in _SPAMASSASSIN_HEADERS]
    headers += [("X-Spam-Flag", "YES")] * score.is_spam + [("X-Spam-Status", score.status)]
    # procmail includes the mbox "From " line, which must stay first.
    start = raw.find(b"\n", 0) + 1 if raw[:5] == b"From " else 0
    if not include_body:
        raw = raw[: raw.find(b"\n", header_edits.find_header_end(raw)) + 1 or len(raw)]
    edits = list(header_edits.build_header_edits(raw, headers, _SPAMASSASSIN_HEADERS, start))
    size = len(raw) + sum(len(edit.text) - (edit.end - edit.start) for edit in edits)
    response_header = codec.encode_success(score.spam_header, f"Content-length: {size}")
    for chunk in header_edits.generate_chunks(raw, edits):
        yield response_header + chunk
        response_header = b""
