"""The handlers for /metrics, /healthz and /readyz."""

from aiohttp import web

from spamd.web import exposition
from spamd.web.errors import ApiError
from spamd.web.keys import LIMITER, PROCESSOR


async def handle_metrics(request: web.Request) -> web.Response:
    body = exposition.render_metrics(request.app[PROCESSOR])
    return web.Response(body=body, headers={"Content-Type": exposition.CONTENT_TYPE})


async def handle_health(request: web.Request) -> web.Response:
    return web.Response(text="ok\n")


async def handle_readiness(request: web.Request) -> web.Response:
    # A worker serves only once it has a model and its listeners, so only shutdown makes it unready.
    if request.app[LIMITER].is_shutting_down:
        raise ApiError(503, "shutting down")
    return web.Response(text="ready\n")
