"""The supervisor's handle on a forked process, and their control channel (a socket pair).

The supervisor sends a config with a model descriptor, or a descriptor of aliases. A worker sends
heartbeats. EOF on the channel means that the peer has exited.
"""

import contextlib
import logging
import os
import signal
import socket
import time
from collections.abc import Callable

HANDLED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD)

_MIN_START_INTERVAL_SECONDS = 1  # limits the restart rate of a process that fails at startup

type EntryPoint = Callable[[ChildProcess, socket.socket], None]

log = logging.getLogger("spamd")


class ChildProcess:
    def __init__(self, role: str, metrics_slot: int) -> None:
        self.role = role
        self.metrics_slot = metrics_slot
        self.pid: int | None = None
        self.last_heartbeat_time = 0.0
        self.is_serving = False
        self.is_terminating = False  # terminate() was called, so its exit is not an error
        self._channel: socket.socket | None = None
        self._next_start_time = 0.0

    @property
    def should_start(self) -> bool:
        return self.pid is None and time.monotonic() >= self._next_start_time

    def start(self, entry_point: EntryPoint) -> None:
        self.last_heartbeat_time = time.monotonic()
        self._next_start_time = self.last_heartbeat_time + _MIN_START_INTERVAL_SECONDS
        self.is_terminating = False
        parent_end, child_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # Until the child installs its own handlers, a signal to it would run the supervisor's.
        signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)
        try:
            if (pid := os.fork()) == 0:
                parent_end.close()
                self._run_and_exit(entry_point, child_end)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)
            child_end.close()
        parent_end.setblocking(False)
        self.pid, self._channel = pid, parent_end

    def _run_and_exit(self, entry_point: EntryPoint, channel: socket.socket) -> None:
        exit_status = 1
        try:
            signal.set_wakeup_fd(-1)
            for signal_number in HANDLED_SIGNALS:
                # A terminal sends these to the whole process group. Only the supervisor acts.
                is_ignored = signal_number in (signal.SIGINT, signal.SIGHUP)
                signal.signal(signal_number, signal.SIG_IGN if is_ignored else signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)
            entry_point(self, channel)
            exit_status = 0
        except Exception:
            log.exception("the %s failed", self.role)
        finally:
            logging.shutdown()
            os._exit(exit_status)

    def send_update(self, message: bytes, descriptor: int) -> None:
        if self._channel:
            try:
                socket.send_fds(self._channel, [message], [descriptor])
            except OSError:
                self.send_signal(signal.SIGKILL)  # its replacement inherits the update

    def read_heartbeats(self) -> None:
        with contextlib.suppress(OSError):
            while self._channel and self._channel.recv(1):
                self.last_heartbeat_time, self.is_serving = time.monotonic(), True

    def send_signal(self, signal_number: int) -> None:
        if self.pid:
            os.kill(self.pid, signal_number)

    def terminate(self) -> None:
        self.is_terminating = True
        self.send_signal(signal.SIGTERM)

    def reap(self) -> int | None:
        """Return the exit code if the process has exited since the last call."""
        if not self.pid:
            return None
        exited_pid, wait_status = os.waitpid(self.pid, os.WNOHANG)
        if not exited_pid:
            return None
        self.detach()
        return os.waitstatus_to_exitcode(wait_status)

    def detach(self) -> None:
        """Close the channel and clear the pid, without signalling the process."""
        if self._channel:
            self._channel.close()
        self.pid, self._channel, self.is_serving = None, None, False
