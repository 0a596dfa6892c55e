"""Read an API request: a raw message with a query string, or a JSON object."""

from collections.abc import Sequence
from contextlib import closing
from typing import Annotated

import msgspec
from aiohttp import web

from spamd.config.schema import Config
from spamd.message.buffer import Buffer
from spamd.pipeline.spool import Spool, SpoolFailure
from spamd.web.errors import ApiError

MAX_TEXTS = 1000
MAX_JSON_BYTES = 10 * 1024**2

_MAX_OTHER_STRINGS = 10
_MAX_ERROR_LENGTH = 200  # an error can quote a key of any length


class RequestBody(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """Every field defaults to None, here and in subclasses."""

    text: str | None = None
    texts: Annotated[list[str], msgspec.Meta(max_length=MAX_TEXTS)] | None = None


class SpoolError(ApiError):
    def __init__(self, failure: SpoolFailure, limit: int) -> None:
        if failure is SpoolFailure.TOO_LARGE:
            super().__init__(413, f"the body exceeds the limit of {limit} bytes")
        else:
            super().__init__(507, "insufficient disk space to spool the message; try again later")
        self.failure = failure


async def read_body[B: RequestBody](
    request: web.BaseRequest, config: Config, body_type: type[B]
) -> tuple[B, Sequence[Buffer | str]]:
    """Return the request's fields, and its message or texts."""
    is_json = request.headers.get("Content-Type", "").lower().startswith("application/json")
    raw = await receive_body(request, config, is_json)
    body = read_fields(request, body_type, raw if is_json else None)
    content_fields = [field for field in (body.text, body.texts) if field is not None]
    if len(content_fields) != (1 if is_json else 0):
        raise ApiError(400, 'send a raw message, or application/json with "text" or "texts"')
    if body.texts is not None:
        return body, body.texts
    return body, [raw if body.text is None else body.text]


def read_fields[B: msgspec.Struct](
    request: web.BaseRequest, fields_type: type[B], json_body: Buffer | None = None
) -> B:
    """Return the fields of the query string, overridden by those of `json_body`."""
    try:
        fields = msgspec.convert(dict(request.query), fields_type, strict=False)
        return fields if json_body is None else _decode_json(json_body[:], fields)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise ApiError(400, str(error)[:_MAX_ERROR_LENGTH]) from None


def _decode_json[B: msgspec.Struct](data: bytes, query: B) -> B:
    """Decode directly into the request type. Fields that `data` omits come from `query`."""
    # The decoder checks a list's length only after building it. This is a lower bound on the
    # number of quotes that delimit strings, and it counts at least one for each string.
    if data.count(b'"') - data.count(b'\\"') > 2 * (MAX_TEXTS + _MAX_OTHER_STRINGS):
        raise ApiError(400, f"the body has too many strings; the limit is {MAX_TEXTS} texts")
    body = msgspec.json.decode(data, type=type(query), strict=False)
    for name, value in msgspec.structs.asdict(body).items():
        if value is None:
            setattr(body, name, getattr(query, name))
    return body


async def receive_body(request: web.BaseRequest, config: Config, is_json: bool) -> Buffer:
    if request.headers.get("Content-Encoding", "identity") != "identity":
        raise ApiError(415, "send the body with no Content-Encoding")
    limit = (
        min(config.limits.message_size, MAX_JSON_BYTES) if is_json else config.limits.message_size
    )
    if (request.content_length or 0) > limit:
        raise SpoolError(SpoolFailure.TOO_LARGE, limit)
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    with closing(Spool(config)) as spool:
        try:
            while chunk := await request.content.readany():
                spool.write(chunk)
                if spool.size > limit:
                    raise SpoolError(SpoolFailure.TOO_LARGE, limit)
        except web.RequestPayloadError as error:
            raise ApiError(400, f"malformed body: {error}") from None
        raw = spool.get_content()
    if isinstance(raw, SpoolFailure):
        raise SpoolError(raw, limit)
    return raw
