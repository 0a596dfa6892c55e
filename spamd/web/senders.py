"""The handlers under /v1/senders. All need authorization."""

from collections.abc import Callable
from typing import Annotated

import msgspec
from aiohttp import web

from spamd.pipeline.learning import run_sender_operation
from spamd.policy.sender_files import ImportDefaults, ListFormat
from spamd.policy.sender_patterns import create_scope
from spamd.policy.sender_service import MAX_IMPORT_BYTES, SenderService
from spamd.storage.sender_index import Action, Scope
from spamd.storage.senders import SenderQuery
from spamd.web.api import build_json_response, require_authorization, wait_for_store
from spamd.web.body import read_fields, receive_body
from spamd.web.errors import ApiError
from spamd.web.keys import PROCESSOR

MAX_PAGE_SIZE = 1000


class _ScopeFields(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    user: str | None = None
    domain: str | None = None

    @property
    def scope(self) -> Scope:
        return create_scope(self.user, self.domain)


class _QueryFields(_ScopeFields):
    search: str = ""
    action: Action | None = None

    def build_query(self) -> SenderQuery:
        return SenderQuery(self.search, self.action, self.scope if any(self.scope) else None)


class _ListFields(_QueryFields):
    offset: Annotated[int, msgspec.Meta(ge=0, le=2**31)] = 0
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE_SIZE)] = 100


class _ExportFields(_QueryFields):
    format: ListFormat = "text"


class _RemoveFields(_ScopeFields):
    pattern: str | None = None


class _AddFields(_RemoveFields):
    action: str | None = None
    unverified: bool | None = None


class _ImportFields(_ScopeFields):
    action: Action | None = None
    unverified: bool = False
    skip_invalid: bool = False


async def handle_list(request: web.Request) -> web.Response:
    require_authorization(request)
    fields = read_fields(request, _ListFields)
    entries, total_count = await _run_operation(
        request, lambda x: x.list_entries(fields.build_query(), fields.offset, fields.limit)
    )
    return build_json_response({"entries": [x.to_json() for x in entries], "total": total_count})


async def handle_add(request: web.Request) -> web.Response:
    require_authorization(request)
    body = await receive_body(request, request.app[PROCESSOR].config, is_json=True)
    fields = read_fields(request, _AddFields, body or None)
    entry = await _run_operation(
        request,
        lambda service: service.add_entry(
            fields.action or "",
            fields.pattern or "",
            fields.scope,
            is_unverified=bool(fields.unverified),
        ),
    )
    return build_json_response(entry.to_json())


async def handle_remove(request: web.Request) -> web.Response:
    require_authorization(request)
    fields = read_fields(request, _RemoveFields)
    pattern = fields.pattern or ""
    if not await _run_operation(request, lambda x: x.remove_entry(pattern, fields.scope)):
        raise ApiError(404, f"there is no entry {pattern!r} for {fields.scope}")
    return build_json_response({"removed": 1})


async def handle_import(request: web.Request) -> web.Response:
    require_authorization(request)
    fields = read_fields(request, _ImportFields)
    body = await receive_body(request, request.app[PROCESSOR].config, is_json=False)
    summary = await _run_operation(
        request,
        lambda service: service.import_list(
            body[: MAX_IMPORT_BYTES + 1],
            ImportDefaults(fields.action, fields.scope, fields.unverified),
            skip_invalid=fields.skip_invalid,
        ),
    )
    return build_json_response(summary._asdict())


async def handle_export(request: web.Request) -> web.Response:
    require_authorization(request)
    fields = read_fields(request, _ExportFields)
    text = await _run_operation(
        request, lambda service: service.export_list(fields.build_query(), fields.format)
    )
    return web.Response(text=text, content_type="text/csv" if fields.format == "csv" else None)


async def _run_operation[T](request: web.Request, operation: Callable[[SenderService], T]) -> T:
    return await wait_for_store(run_sender_operation(request.app[PROCESSOR].config, operation))
