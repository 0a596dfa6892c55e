"""Run private instances of the programs that spamd is compared with."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tests.support.processes import find_free_port, is_listening, kill_group, wait_until

os.environ["PATH"] += ":/usr/sbin"


@contextlib.contextmanager
def run_server(command: list, port: int) -> Iterator[int]:
    """Start `command`, and yield its pid once `port` accepts connections."""
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )
    try:
        wait_until(lambda: is_listening(port), 60)
        yield process.pid
    finally:
        kill_group(process)


@contextlib.contextmanager
def run_smtp_sink() -> Iterator[int]:
    """Yield the port of Postfix's smtp-sink, which accepts and discards every message."""
    port = find_free_port()
    user_options = ["-u", "nobody"] if os.geteuid() == 0 else []
    with run_server(["smtp-sink", *user_options, "-m", "2000", f"127.0.0.1:{port}", "2000"], port):
        yield port


class Rspamd(contextlib.ExitStack):
    """rspamd's Bayes classifier and its Redis server. `pids` lists both processes."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self.port = find_free_port()
        self._controller_port = find_free_port()
        self._redis_port = find_free_port()

    def __enter__(self) -> Rspamd:
        try:
            self._start_servers()
        except BaseException:
            self.close()
            raise
        return self

    def _start_servers(self) -> None:
        self.directory.mkdir(parents=True)
        dns_socket = self.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        dns_socket.bind(("127.0.0.1", 0))
        config = Path(__file__).with_name("rspamd.conf").read_text()
        values = {
            "dir": self.directory,
            "dns": dns_socket.getsockname()[1],
            "redis": self._redis_port,
        }
        for name, value in (
            values | {"scan": self.port, "controller": self._controller_port}
        ).items():
            config = config.replace(f"@{name}@", str(value))
        (self.directory / "rspamd.conf").write_text(config)
        redis_command = [
            "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            str(self._redis_port),
            "--save",
            "",
        ]
        rspamd_command = ["rspamd", "-f", "-i", "-c", self.directory / "rspamd.conf"]
        rspamd_command += ["--var", f"DBDIR={self.directory}", "--var", f"RUNDIR={self.directory}"]
        self.pids = [
            self.enter_context(
                run_server([*redis_command, "--dir", self.directory], self._redis_port)
            ),
            self.enter_context(run_server(rspamd_command, self._controller_port)),
        ]

    def learn_message(self, label: str, message: bytes) -> None:
        self._post(self._controller_port, f"/learn{label}", message)

    def scan_message(self, message: bytes) -> dict:
        return json.loads(self._post(self.port, "/checkv2", message))

    def _post(self, port: int, path: str, message: bytes) -> bytes:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", path, message)
            return connection.getresponse().read()


class Bogofilter:
    """bogofilter command lines that read file names from standard input."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True)
        self._command = ["bogofilter", "-C", "-d", str(directory), "-b"]
        self.score_command = [*self._command, "-TT"]

    def build_train_command(self, label: str) -> list[str]:
        return [*self._command, {"ham": "-n", "spam": "-s"}[label]]
