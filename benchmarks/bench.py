"""The environment, measurements and table output that the performance benchmarks share."""

import compileall
import contextlib
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import spamd
from benchmarks import corpora, load, peers, populated_site
from tests.support.client import to_crlf
from tests.support.daemon import SPAMD, Daemon
from tests.support.processes import get_cpu_seconds, list_process_tree
from tests.support.servers import create_shared_directory

_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_WRITER_DELAY_SECONDS = (
    0.75  # the sum of the worker's and the writer's batch intervals, and a write
)


class Environment:
    """A temporary directory with a trained model, and the port of an SMTP sink."""

    def __init__(self, directory: Path, sink_port: int) -> None:
        self.directory = directory
        self.sink_port = sink_port
        self.train_directory = self.unpack_corpus("spamassassin") / "random/train"
        self.state_directory = self.train_model("state", self.train_directory)

    def unpack_corpus(self, name: str) -> Path:
        return corpora.unpack_corpus(name, self.directory)

    def read_test_messages(self, corpus: str) -> list[bytes]:
        """Return messages that neither spamd nor the peers were trained on."""
        directory = self.unpack_corpus(corpus) / ("random/test" if corpus == "spamassassin" else "")
        return [to_crlf(path.read_bytes()) for _, path in corpora.list_labelled_paths(directory)]

    def train_model(self, name: str, source: Path) -> Path:
        """Train on `source`, and return the state directory, which is called `name`."""
        measure_command_usage([*SPAMD, "train", "--state", self.directory / name, source])
        return self.directory / name

    def create_daemon(self, *, has_console: bool = False, **settings) -> Daemon:
        """Return a daemon with the example config and every mail listener.

        The console turns the history on.
        """
        defaults = populated_site.read_example_settings() | {
            "state": str(self.state_directory),
            "workers": None,
            "next_hop": f"smtp://:{self.sink_port}",
        }
        protocols = ["smtp", "lmtp", "milter", "spamc", *["console"] * has_console]
        return Daemon(Path(tempfile.mkdtemp(dir=self.directory)), protocols, **defaults | settings)


def install_stop_handlers() -> None:
    """On a stop signal, kill every descendant, even one that is still starting, and unwind."""

    def handle_signal(signal_number, frame):
        for each in _STOP_SIGNALS:  # make forwards a signal that the process group also got
            signal.signal(each, signal.SIG_IGN)
        for pid in list_process_tree(os.getpid())[1:]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        sys.exit(128 + signal_number)

    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, handle_signal)


@contextlib.contextmanager
def create_environment() -> Iterator[Environment]:
    install_stop_handlers()
    compileall.compile_dir(Path(spamd.__file__).parent, quiet=1)  # as pip does on install
    with create_shared_directory() as directory, peers.run_smtp_sink() as sink_port:
        yield Environment(directory, sink_port)


def measure_server_cpu(pids, protocol, port, messages, connection_count=4) -> float:
    """Return the user and system CPU of `pids` and their descendants, in µs per message."""
    start_seconds = sum(map(get_cpu_seconds, pids))
    load.send_messages(protocol, port, messages, connection_count)
    return (sum(map(get_cpu_seconds, pids)) - start_seconds) / len(messages) * 1e6


def measure_daemon_cpu(daemon: Daemon, protocol, port, messages, connection_count=4) -> float:
    """Like `measure_server_cpu`, but until the writer has stored every message's history record."""
    expected_count = _count_history_records(daemon) + len(messages)
    start_seconds = get_cpu_seconds(daemon.process.pid)
    load.send_messages(protocol, port, messages, connection_count)
    for _ in range(40):
        time.sleep(_WRITER_DELAY_SECONDS)
        seconds = get_cpu_seconds(daemon.process.pid) - start_seconds
        if _count_history_records(daemon) >= expected_count:
            return seconds / len(messages) * 1e6
    raise TimeoutError(f"the writer stored fewer than {len(messages)} history records")


def _count_history_records(daemon: Daemon) -> float:
    return daemon.get_metric("spamd_records_written_total", kind="history")


def measure_command_usage(command: list, stdin_path: Path | None = None) -> resource.struct_rusage:
    with Path(stdin_path or os.devnull).open() as stdin:
        process = subprocess.Popen(
            command, stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    # bogofilter's exit status is its last verdict.
    assert process.returncode in ((0, 1, 2) if command[0] == "bogofilter" else (0,)), command
    return usage


def measure_command_cpu(command: list, stdin_path: Path | None = None) -> float:
    """Return the user and system CPU of `command`, in µs."""
    usage = measure_command_usage(command, stdin_path)
    return (usage.ru_utime + usage.ru_stime) * 1e6


def measure_interleaved(
    measurements: dict[str, Callable[[], float]], round_count: int = 5
) -> dict[str, float]:
    """Return each measurement's median. Interleaving exposes all to the same machine noise."""
    rounds = [
        {name: measure() for name, measure in measurements.items()} for _ in range(round_count)
    ]
    return {name: statistics.median(results[name] for results in rounds) for name in measurements}


def print_row(*cells: object) -> None:
    texts = (f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))
