"""A worker process: one event loop that serves every listener."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import time
from collections.abc import Callable

from spamd.config import load
from spamd.config.schema import Config
from spamd.daemon.alias_watcher import ALIASES_UPDATE, decode_aliases
from spamd.daemon.listeners import BACKLOG, Listener
from spamd.daemon.log import LogHandler
from spamd.daemon.watcher import map_model
from spamd.delivery.factory import create_next_hop
from spamd.delivery.next_hop import NextHop
from spamd.filter import Filter
from spamd.metrics import Metrics
from spamd.model.model import Model
from spamd.pipeline.processor import MessageProcessor
from spamd.pipeline.record_queue import RecordQueue
from spamd.pipeline.recorder import Recorder
from spamd.policy.aliases import Aliases
from spamd.protocols.connection_limiter import ConnectionLimiter
from spamd.protocols.milter.session import MilterSession
from spamd.protocols.smtp.session import SmtpSession
from spamd.protocols.spamc.budget import InflationBudget
from spamd.protocols.spamc.session import SpamcSession
from spamd.web.application import create_application
from spamd.web.connection import create_protocol_factory

HEARTBEAT_SECONDS = 0.25
_SENDER_POLL_SECONDS = 0.2
_QUEUE_DRAIN_SECONDS = 0.5

type ProtocolFactory = Callable[[], asyncio.BaseProtocol]


class Worker:
    """`control_socket` carries heartbeats to the supervisor, and updates back."""

    def __init__(
        self,
        config: Config,
        model: Model,
        aliases: Aliases,
        metrics: Metrics,
        log_handler: LogHandler,
        control_socket: socket.socket,
        record_socket: socket.socket,
    ) -> None:
        self._log_handler = log_handler
        self._control_socket = control_socket
        # Closed to receive a model's descriptor, in case clients have exhausted all the others.
        self._reserved_descriptor = os.dup(control_socket.fileno())
        self._last_heartbeat_time = 0.0
        self._record_queue = RecordQueue(record_socket, metrics)
        recorder = Recorder(
            metrics,
            config.listeners,
            log_handler.log_message,
            self._send_heartbeat,
            self._record_queue,
        )
        recorder.history.configure(config)
        self._processor = MessageProcessor(Filter(model, config.model), config, recorder, aliases)
        self._next_hop = create_next_hop(config)
        self._limiters = [ConnectionLimiter(protocol, metrics) for protocol in config.listeners]
        self._stop_event = asyncio.Event()

    async def run(self, listeners: list[Listener]) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._stop_event.set)
        loop.add_reader(self._control_socket, self._receive_update)
        factories = {
            limiter.protocol: await self._create_factory(limiter) for limiter in self._limiters
        }
        servers = [
            await _start_server(listener.socket, factories[listener.protocol])
            for listener in listeners
        ]
        self._send_periodic_heartbeat()
        sender_polling = asyncio.create_task(self._poll_sender_indexes())
        await self._stop_event.wait()
        sender_polling.cancel()
        for server in servers:
            server.close()
        await self._drain_connections()
        if self._next_hop:
            self._next_hop.close()
        await self._processor.dkim_verifier.close()
        self._log_handler.flush()
        self._processor.recorder.history.flush()
        await self._record_queue.drain(_QUEUE_DRAIN_SECONDS)

    async def _create_factory(self, limiter: ConnectionLimiter) -> ProtocolFactory:
        processor = self._processor
        match limiter.protocol:
            case "http":
                return await create_protocol_factory(create_application(processor, limiter))
            case "milter":
                return lambda: MilterSession(processor, limiter).create_protocol()
            case "spamc":
                budget = InflationBudget()
                return lambda: SpamcSession(processor, limiter, budget).create_protocol()
        return lambda: SmtpSession(processor, limiter, self._get_next_hop).create_protocol()

    async def _poll_sender_indexes(self) -> None:
        while True:
            await asyncio.sleep(_SENDER_POLL_SECONDS)
            await asyncio.to_thread(self._processor.reload_senders)

    def _get_next_hop(self) -> NextHop:
        assert self._next_hop
        return self._next_hop

    def _send_periodic_heartbeat(self) -> None:
        self._send_heartbeat()
        asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._send_periodic_heartbeat)

    def _send_heartbeat(self) -> None:
        if (now := time.monotonic()) > self._last_heartbeat_time + HEARTBEAT_SECONDS / 2:
            self._last_heartbeat_time = now
            with contextlib.suppress(OSError):
                self._control_socket.send(b".", socket.MSG_DONTWAIT)

    def _receive_update(self) -> None:
        os.close(self._reserved_descriptor)
        try:
            message, descriptors, _, _ = socket.recv_fds(self._control_socket, 1024**2, 1)
            if not message:
                raise EOFError
            [self._reserved_descriptor] = descriptors
            if message == ALIASES_UPDATE:
                self._processor.set_aliases(decode_aliases(self._reserved_descriptor))
                return
            config = load.decode_config(message)
            self._apply_update(config, Filter(map_model(self._reserved_descriptor), config.model))
        except Exception as error:
            # The replacement worker starts with the update. EOF means that the supervisor exited.
            if not isinstance(error, EOFError | ConnectionError):
                logging.getLogger("spamd").error("a worker cannot load the model: %r", error)
            asyncio.get_running_loop().remove_reader(self._control_socket)
            self._stop_event.set()

    def _apply_update(self, config: Config, spam_filter: Filter) -> None:
        self._log_handler.log_format = config.log_format
        if config != self._processor.config:
            if self._next_hop:
                self._next_hop.close()
            self._next_hop = create_next_hop(config)
        self._processor.config = config
        self._processor.recorder.history.configure(config)
        self._processor.set_filter(spam_filter)

    async def _drain_connections(self) -> None:
        deadline = time.monotonic() + self._processor.config.timeouts.shutdown
        for limiter in self._limiters:
            limiter.begin_shutdown()
        while True:
            await asyncio.sleep(0.02)  # first, for a client that is accepted but not yet admitted
            connections = [
                connection for limiter in self._limiters for connection in limiter.connections
            ]
            if not connections or time.monotonic() > deadline:
                break
        for connection in connections:
            connection.force_close()
        await asyncio.sleep(0)  # the cancelled sessions log their messages


async def _start_server(sock: socket.socket, factory: ProtocolFactory) -> asyncio.Server:
    loop = asyncio.get_running_loop()
    if sock.family != socket.AF_UNIX:
        return await loop.create_server(factory, sock=sock, backlog=BACKLOG)
    # The supervisor or systemd owns the socket file.
    return await loop.create_unix_server(factory, sock=sock, backlog=BACKLOG, cleanup_socket=False)
