"""The console's process. The supervisor imports this lazily, so no worker loads its libraries."""

import asyncio
import logging
import socket

import uvloop
from aiohttp import web

from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.metrics import Metrics
from spamd.storage import audit_log
from spamd.training.service import TrainingService
from spamd.web.console.application import create_application

_EXPIRY_INTERVAL_SECONDS = 3600
_KEEPALIVE_SECONDS = 75


def run_console(config: Config, metrics: Metrics, sockets: list[socket.socket]) -> None:
    """Serve until a signal ends the process. Every change is atomic, so nothing is drained."""
    uvloop.run(_serve(config, metrics, sockets))


async def _serve(config: Config, metrics: Metrics, sockets: list[socket.socket]) -> None:
    application = create_application(config, metrics)
    runner = web.AppRunner(application, auto_decompress=False, keepalive_timeout=_KEEPALIVE_SECONDS)
    await runner.setup()
    for sock in sockets:
        await web.SockSite(runner, sock).start()
    while True:
        await asyncio.to_thread(_expire_audit_log, config)
        await asyncio.sleep(_EXPIRY_INTERVAL_SECONDS)


def _expire_audit_log(config: Config) -> None:
    assert config.console
    try:
        with TrainingService(config) as service:
            audit_log.delete_expired_entries(service.store, config.console.audit_days)
    except (UserError, OSError) as error:
        logging.getLogger("spamd").warning("cannot expire the console's audit log: %s", error)
