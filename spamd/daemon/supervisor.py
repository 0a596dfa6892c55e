"""The supervisor restarts its child processes, and distributes the config and the model.

It handles no mail, so no message can crash it.
"""

import contextlib
import gc
import logging
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable

import uvloop

from spamd.config import load
from spamd.config.schema import Config
from spamd.daemon import learner, listeners, systemd, writer
from spamd.daemon.alias_watcher import ALIASES_UPDATE, AliasWatcher
from spamd.daemon.child import HANDLED_SIGNALS, ChildProcess
from spamd.daemon.log import LogHandler
from spamd.daemon.watcher import ModelWatcher
from spamd.daemon.worker import HEARTBEAT_SECONDS, Worker
from spamd.errors import UserError
from spamd.metrics import CONFIG_OK, RESTARTS, WORKERS, Metrics
from spamd.pipeline.record_queue import create_socket_pair
lazy from spamd.daemon.console import run_console

# Metrics slots. The supervisor has slot 0.
_LEARNER_SLOT = 1
_WRITER_SLOT = 2
_CONSOLE_SLOT = 3
FIRST_WORKER_SLOT = 4

_POLL_SECONDS = 0.1
_STARTUP_POLL_SECONDS = 0.005
_WRITER_SHUTDOWN_SECONDS = 3

log = logging.getLogger("spamd")


class Supervisor:
    def __init__(
        self,
        config: Config,
        reload_config: Callable[[Config], Config],
        active_listeners: list[listeners.Listener],
        watcher: ModelWatcher,
        alias_watcher: AliasWatcher,
        metrics: Metrics,
        log_handler: LogHandler,
    ) -> None:
        self._config = config
        self._reload_config = reload_config
        self._listeners = active_listeners
        self._watcher = watcher
        self._alias_watcher = alias_watcher
        self._metrics = metrics
        self._log_handler = log_handler
        self._learner = ChildProcess("learner", _LEARNER_SLOT)
        self._workers = [
            ChildProcess("worker", FIRST_WORKER_SLOT + index) for index in range(config.workers)
        ]
        self._writer = ChildProcess("writer", _WRITER_SLOT)
        self._record_sender, self._record_receiver = create_socket_pair()
        self._console = ChildProcess("console", _CONSOLE_SLOT)
        self._children = [*self._workers, self._writer, self._learner]
        if config.console:
            self._children.append(self._console)
        self._signal_reader, self._signal_writer = socket.socketpair()
        self._is_stopping = False
        self._config_error = ""
        self._last_status = ""
        self._watchdog_timeout = systemd.get_watchdog_timeout()
        self._last_watchdog_time = 0.0

    def run(self, on_ready: Callable[[], None]) -> None:
        self._signal_writer.setblocking(False)
        signal.set_wakeup_fd(self._signal_writer.fileno())
        for signal_number in HANDLED_SIGNALS:
            signal.signal(signal_number, lambda signal_number, frame: None)
        for child in self._children:
            self._metrics.add(RESTARTS, child.role, amount=0)
        gc.freeze()  # a collection would write to the children's copy-on-write pages
        is_ready, signals = False, b""
        while signal.SIGTERM not in signals and signal.SIGINT not in signals:
            if signal.SIGHUP in signals:
                self._handle_sighup()
            elif self._watcher.poll():
                self._update_workers()
            if self._alias_watcher.poll():
                self._send_aliases()
                log.info("aliases reloaded")
            self._metrics.set(CONFIG_OK, not self._get_config_error())
            for child in self._children:
                self._monitor_child(child)
            serving_count = sum(worker.is_serving for worker in self._workers)
            self._metrics.set(WORKERS, serving_count)
            if not is_ready and serving_count == len(self._workers):
                is_ready = True
                on_ready()
                systemd.notify(READY=1, STATUS=self._format_status(serving_count))
            self._notify_systemd(serving_count)
            signals = self._wait_for_signals(_POLL_SECONDS if is_ready else _STARTUP_POLL_SECONDS)
        self._shut_down()

    def _wait_for_signals(self, timeout: float) -> bytes:
        """Return the numbers of the signals received, one per byte."""
        readable, _, _ = select.select([self._signal_reader], [], [], timeout)
        return self._signal_reader.recv(64) if readable else b""

    def _monitor_child(self, child: ChildProcess) -> None:
        child.read_heartbeats()
        if (exit_code := child.reap()) is not None and not child.is_terminating:
            cause = (
                f"on signal {-exit_code} ({signal.strsignal(-exit_code)})"
                if exit_code < 0
                else f"with status {exit_code}"
            )
            log.error("a %s exited %s; starting another", child.role, cause)
            self._metrics.add(RESTARTS, child.role)
        heartbeat_age = time.monotonic() - child.last_heartbeat_time
        is_worker = child in self._workers
        if child.pid and is_worker and heartbeat_age > self._config.timeouts.worker:
            log.error("a worker has sent no heartbeat for %.0f s; killing it", heartbeat_age)
            child.send_signal(signal.SIGKILL)
            child.last_heartbeat_time, child.is_serving = time.monotonic(), False
        if child.should_start:
            try:
                child.start(self._run_child)
            except OSError as error:
                log.error("cannot start a %s: %s", child.role, error.strerror)

    def _run_child(self, child: ChildProcess, channel: socket.socket) -> None:
        """Run the child's role. This is called in the forked process."""
        for sibling in self._children:
            sibling.detach()
        self._metrics.claim_slot(child.metrics_slot)
        served = self._watcher.served
        model = served.model
        os.close(served.descriptor)
        del self._watcher.served, served  # a reference here would keep it mapped after a reload
        aliases, self._alias_watcher.aliases = self._alias_watcher.aliases, {}
        self._alias_watcher.encoded_file.close()
        protocols = self._config.listeners if child in self._workers else [child.role]
        own_listeners = [each for each in self._listeners if each.protocol in protocols]
        for listener in set(self._listeners).difference(own_listeners):
            listener.socket.close()
        if child not in self._workers:
            del model
            threading.Thread(target=_terminate_on_eof, args=[channel], daemon=True).start()
            if child is self._writer:
                writer.run_writer(
                    self._config, self._metrics, self._record_receiver, drain_only=self._is_stopping
                )
            elif child is self._console:
                run_console(self._config, self._metrics, [each.socket for each in own_listeners])
            else:
                learner.run_learner(self._config, self._metrics)
        else:
            worker = Worker(
                self._config,
                model,
                aliases,
                self._metrics,
                self._log_handler,
                channel,
                self._record_sender,
            )
            del model, aliases
            uvloop.run(worker.run(own_listeners))

    def _handle_sighup(self) -> None:
        systemd.notify(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)
        try:
            config = self._reload_config(self._config)
            self._alias_watcher.load(config.users.aliases)
        except (UserError, OSError) as error:
            self._config_error = str(error)
            log.error("config rejected, keeping the old one: %s", error)
        else:
            if config != self._config:
                self._learner.terminate()  # it restarts with the new config
                self._writer.terminate()
                self._console.terminate()
            self._config, self._config_error = config, ""
            self._log_handler.log_format = config.log_format
            self._send_aliases()
            log.info("config reloaded")
        self._metrics.set(CONFIG_OK, not self._get_config_error())
        self._watcher.poll(force=True)
        self._update_workers()
        systemd.notify(READY=1)

    def _update_workers(self) -> None:
        encoded_config = load.encode_config(self._config)
        for worker in self._workers:
            worker.send_update(encoded_config, self._watcher.served.descriptor)
        log.info("serving %s", self._format_model_name())

    def _send_aliases(self) -> None:
        for worker in self._workers:
            worker.send_update(ALIASES_UPDATE, self._alias_watcher.encoded_file.fileno())

    def _get_config_error(self) -> str:
        return self._config_error or self._alias_watcher.error

    def _format_model_name(self) -> str:
        model = self._watcher.served.model
        return f"model {model.id}{' (starter)' if model.uses_starter else ''}"

    def _format_status(self, serving_count: int) -> str:
        workers = f"{serving_count} of {len(self._workers)} workers"
        suffix = (error := self._get_config_error()) and f"; config rejected: {error}"
        return f"Serving {self._format_model_name()} with {workers}{suffix}"

    def _notify_systemd(self, serving_count: int) -> None:
        if (status := self._format_status(serving_count)) != self._last_status:
            self._last_status = status
            systemd.notify(STATUS=status)
        if not self._watchdog_timeout:
            return
        now, interval = time.monotonic(), self._watchdog_timeout / 4
        if now - self._last_watchdog_time > interval:
            # _monitor_child replaces a hung worker. If that fails, systemd restarts the service.
            cutoff = now - max(interval, 2 * HEARTBEAT_SECONDS)
            if all(
                worker.is_serving and worker.last_heartbeat_time > cutoff
                for worker in self._workers
            ):
                self._last_watchdog_time = now
                systemd.notify(WATCHDOG=1)

    def _shut_down(self) -> None:
        systemd.notify(STOPPING=1, STATUS="Finishing open transactions")
        log.info("stopping")
        self._is_stopping = True
        listeners.close_listeners(self._listeners)
        others = [child for child in self._children if child is not self._writer]
        self._stop_children(others, self._config.timeouts.shutdown + 1)
        # Last, so that it stores the records of the workers' final messages.
        self._stop_children([self._writer], _WRITER_SHUTDOWN_SECONDS)
        # Records remain if the writer was restarting, as it is after a reload.
        if select.select([self._record_receiver], [], [], 0)[0]:
            with contextlib.suppress(OSError):
                self._writer.start(self._run_child)
            self._wait_for_children([self._writer], _WRITER_SHUTDOWN_SECONDS)

    def _stop_children(self, children: list[ChildProcess], timeout: float) -> None:
        for child in children:
            child.terminate()
        self._wait_for_children(children, timeout)

    def _wait_for_children(self, children: list[ChildProcess], timeout: float) -> None:
        """Wait for them to exit, and kill those that are running after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while running := [child for child in children if child.reap() is None and child.pid]:
            if time.monotonic() > deadline:
                for child in running:
                    child.send_signal(signal.SIGKILL)
            self._wait_for_signals(_POLL_SECONDS)


def _terminate_on_eof(channel: socket.socket) -> None:
    """Send SIGTERM to this process when the supervisor exits, which closes the channel."""
    with contextlib.suppress(OSError):
        channel.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)
