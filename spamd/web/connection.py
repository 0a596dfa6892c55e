"""Admission, timeouts and shutdown for HTTP connections."""

import asyncio
from collections.abc import Callable
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from spamd.delivery.deadline import Deadline
from spamd.metrics import ERRORS
from spamd.protocols.connection_limiter import GRACE_SECONDS, RejectionReason
from spamd.web.errors import ApiError
from spamd.web.keys import LIMITER, PROCESSOR

_REJECTIONS = {
    RejectionReason.NOT_ALLOWED: (403, "this address is not in http.allow"),
    RejectionReason.TOO_MANY: (503, "too many connections; try again later"),
}


async def create_protocol_factory(
    application: web.Application,
) -> Callable[[], asyncio.BaseProtocol]:
    runner = web.AppRunner(application)
    await runner.setup()
    server = runner.server
    assert server
    return lambda: _HttpConnection(server, application)


@web.middleware
async def track_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Apply timeouts.data to the request, and reject it if its connection was not admitted."""
    connection = cast(_HttpConnection, request.protocol)
    connection.begin_request()
    response: web.StreamResponse
    if connection.rejection_reason:
        response = ApiError(*_REJECTIONS[connection.rejection_reason]).to_response()
    else:
        response = await handler(request)
    if connection.should_close:
        response.force_close()
    connection.end_request()
    return response


class _HttpConnection(web.RequestHandler):
    def __init__(self, server: web.Server, application: web.Application) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), auto_decompress=False)
        self.rejection_reason: RejectionReason | None = None
        self._processor = application[PROCESSOR]
        self._limiter = application[LIMITER]
        self._has_open_request = False
        self._deadline = Deadline(self.abort)

    @property
    def should_close(self) -> bool:
        return bool(self.rejection_reason) or self._limiter.is_shutting_down

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        peer = transport.get_extra_info("peername")
        self.rejection_reason = self._limiter.admit_connection(self, peer, self._processor.config)
        self.end_request()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._deadline.cancel()
        self._limiter.release_connection(self)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        self._processor.recorder.metrics.add(ERRORS, "protocol")
        response = ApiError(status, f"malformed request: {message or exc}").to_response()
        response.force_close()
        return response

    def begin_request(self) -> None:
        self._has_open_request = True
        self._deadline.set(self._processor.config.timeouts.data)

    def end_request(self) -> None:
        self._has_open_request = False
        idle_timeout = self._processor.config.timeouts.command
        self._deadline.set(GRACE_SECONDS if self.should_close else idle_timeout)

    def begin_shutdown(self) -> None:
        if not self._has_open_request:
            self._deadline.set(GRACE_SECONDS)

    def abort(self) -> None:
        """Unlike the inherited `force_close`, this does not wait for the client to read."""
        if self.transport:
            self.transport.abort()
