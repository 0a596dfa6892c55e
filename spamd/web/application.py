"""The routes, and the middleware that turns every error into JSON."""

from aiohttp import web
from aiohttp.typedefs import Handler

from spamd.pipeline.processor import MessageProcessor
from spamd.protocols.connection_limiter import ConnectionLimiter
from spamd.web import api, monitoring, senders
from spamd.web.connection import track_request
from spamd.web.errors import ApiError
from spamd.web.keys import LIMITER, PROCESSOR


async def _defer_continue(request: web.Request) -> None:
    """Leave "100 Continue" to `read_body`, which sends it after the access and size checks."""


_ROUTES = [
    web.post("/v1/classify", api.handle_classify, expect_handler=_defer_continue),
    web.post("/v1/learn", api.handle_learn, expect_handler=_defer_continue),
    web.post("/v1/forget", api.handle_forget, expect_handler=_defer_continue),
    web.get("/v1/model", api.handle_model),
    web.get("/v1/senders", senders.handle_list),
    web.post("/v1/senders", senders.handle_add, expect_handler=_defer_continue),
    web.delete("/v1/senders", senders.handle_remove),
    web.post("/v1/senders/import", senders.handle_import, expect_handler=_defer_continue),
    web.get("/v1/senders/export", senders.handle_export),
    web.get("/metrics", monitoring.handle_metrics),
    web.get("/healthz", monitoring.handle_health),
    web.get("/readyz", monitoring.handle_readiness),
]


def create_application(processor: MessageProcessor, limiter: ConnectionLimiter) -> web.Application:
    application = web.Application(middlewares=[track_request, _convert_errors])
    application[PROCESSOR] = processor
    application[LIMITER] = limiter
    application.add_routes(_ROUTES)
    return application


@web.middleware
async def _convert_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return error.to_response()
    except web.HTTPNotFound:
        paths = ", ".join(dict.fromkeys(route.path for route in _ROUTES))
        return ApiError(404, f"unknown path: expected one of {paths}").to_response()
    except web.HTTPMethodNotAllowed as error:
        methods = ", ".join(sorted(error.allowed_methods))
        return ApiError(405, f"{request.path} accepts {methods}", {"Allow": methods}).to_response()
    except ConnectionError:
        raise
    except Exception as error:
        request.app[PROCESSOR].recorder.record_exception("internal", error)
        return ApiError(500, "internal error; see the log").to_response()
