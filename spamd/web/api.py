"""The handlers under /v1. docs/openapi.yaml describes them."""

import asyncio
import hmac
import time
from collections.abc import Awaitable, Sequence

import msgspec
from aiohttp import web

from spamd.errors import UserError
from spamd.message.buffer import Buffer
from spamd.pipeline.context import MessageContext
from spamd.pipeline.decision import UNSCORED, Disposition
from spamd.pipeline.learning import forget_items, learn_items
from spamd.pipeline.processor import MessageProcessor
from spamd.protocols import access
from spamd.sources.item import SourceItem
from spamd.storage.change_summary import ChangeSummary
from spamd.storage.errors import DailyLimitError, StoreUnavailableError, SuspendedUserError
from spamd.web.body import RequestBody, SpoolError, read_body
from spamd.web.errors import ApiError
from spamd.web.keys import PROCESSOR


class _ClassifyBody(RequestBody):
    explain: bool | None = None
    recipient: str | None = None


class _ForgetBody(RequestBody):
    user: str | None = None


class _LearnBody(_ForgetBody):
    label: str | None = msgspec.field(name="class", default=None)


async def handle_classify(request: web.Request) -> web.Response:
    processor, start_time = request.app[PROCESSOR], time.perf_counter()
    try:
        body, contents = await read_body(request, processor.config, _ClassifyBody)
    except SpoolError as error:
        processor.recorder.record_result("http", error.failure, start_time)
        raise
    if body.explain or body.recipient:
        require_authorization(request)
    if body.texts is None:
        result = await _classify_content(processor, contents[0], body, start_time)
        return build_json_response(result)
    results = []
    for text in contents:
        results.append(await _classify_content(processor, text, body, start_time))
        await asyncio.sleep(0)  # a batch must not delay mail
        start_time = time.perf_counter()
    return build_json_response({"results": results})


async def handle_learn(request: web.Request) -> web.Response:
    require_authorization(request)
    processor = request.app[PROCESSOR]
    body, contents = await read_body(request, processor.config, _LearnBody)
    if body.label is None:
        raise ApiError(400, "the field `class` is missing")
    items = _build_items(contents)
    return await _apply_change(learn_items(processor.config, body.label, items, "http", body.user))


async def handle_forget(request: web.Request) -> web.Response:
    require_authorization(request)
    processor = request.app[PROCESSOR]
    body, contents = await read_body(request, processor.config, _ForgetBody)
    return await _apply_change(forget_items(processor.config, _build_items(contents), body.user))


async def handle_model(request: web.Request) -> web.Response:
    description = request.app[PROCESSOR].filter.describe_model()
    if not _is_authorized(request):
        del description["top_tokens"]
    return build_json_response(description)


async def _classify_content(
    processor: MessageProcessor, content: Buffer | str, body: _ClassifyBody, start_time: float
) -> dict[str, object]:
    context = MessageContext("http", content, user=body.recipient or "")
    decision = await processor.process_message(context, may_reject=False)
    processor.recorder.record_result("http", decision, start_time)
    if decision.action is Disposition.DEFERRED:
        raise ApiError(503, "scoring failed; see the log")
    if not (outcome := decision.outcome):
        model_id = processor.filter.model.id
        return {"class": UNSCORED, "probabilities": {}, "scores": {}, "model": model_id}
    result = outcome.to_json()
    if body.explain:
        explanation = processor.recipient_filter.explain(context.document, context.user)
        result["explanation"] = explanation.with_sender_policy(outcome).to_json()
    return result


def _build_items(contents: Sequence[Buffer | str]) -> list[SourceItem]:
    if not contents or not all(contents):
        raise ApiError(400, "the message or a text is empty")
    return [SourceItem("http", content) for content in contents]


async def _apply_change(change: Awaitable[ChangeSummary]) -> web.Response:
    return build_json_response(await wait_for_store(change))


async def wait_for_store[T](operation: Awaitable[T]) -> T:
    """Return the operation's result, or raise the ApiError for its failure."""
    try:
        return await operation
    except SuspendedUserError as error:
        raise ApiError(403, str(error)) from None
    except DailyLimitError as error:
        raise ApiError(429, str(error)) from None
    except (StoreUnavailableError, OSError) as error:
        raise ApiError(503, str(error)) from None
    except UserError as error:
        raise ApiError(400, str(error)) from None


def _is_authorized(request: web.Request) -> bool:
    """Return whether the client may change the model, and see users' tokens and verdicts."""
    if access.is_restricted_socket(request.transport):
        return True
    listener = request.app[PROCESSOR].config.http
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not (listener and listener.token_file):
        return False
    try:
        token = access.read_token(listener.token_file)
    except UserError:
        raise ApiError(503, "the token file is unusable; run `spamd check` for the cause") from None
    return hmac.compare_digest(credentials.strip().encode(errors="replace"), token)


def require_authorization(request: web.Request) -> None:
    if not _is_authorized(request):
        cause = (
            "this needs the token in http.token_file, or a Unix socket that is not world-writable"
        )
        raise ApiError(401, cause, {"WWW-Authenticate": "Bearer"})


def build_json_response(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
