"""Send numbered messages through Postfix and spamd while injecting faults.

The daemon, its writer and its learner are killed with SIGKILL, its next hop goes down, and its
model is swapped and corrupted. Meanwhile users make corrections, the history is written, and a
client loads the console's pages. No message may be lost, bounced, altered or delivered without a
verdict header, and no acknowledged correction may be lost. Run as root:

    python -m benchmarks.soak [--messages N] [--setup after-queue|delivery-lmtp]

With delivery-lmtp, the users' corrections split messages into copies.
"""

import argparse
import collections
import contextlib
import http.client
import itertools
import os
import random
import re
import signal
import socket
import socketserver
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.bench import install_stop_handlers
from benchmarks.populated_site import CONSOLE_PAGES, open_console
from spamd.config.schema import CURRENT_MODEL, Config
from spamd.storage import console_accounts, labels
from spamd.storage.selection import Selection
from tests.support import mail
from tests.support.client import SmtpClient
from tests.support.console import ACCOUNT, PASSWORD, HttpClient
from tests.support.daemon import Daemon
from tests.support.personal_site import create_personal_site
from tests.support.postfix import Postfix
from tests.support.processes import find_free_port, list_children, wait_until
from tests.support.protocols import send_http_request
from tests.support.servers import create_shared_directory
from tests.support.site import Site
from tests.support.smtp_server import FakeSmtpServer

MESSAGES_PER_FAULT_ROUND = 400  # a round has one fault of each kind
FAULTS = ("daemon", "outage", "writer", "swap", "learner", "corrupt")
WORKER_COUNT = 2
USERS = ("ann", "bob", "cat")  # SPAM is ham for ann, and HAM is spam for bob
FAST_RETRY_CONFIG = """
minimal_backoff_time = 1s
maximal_backoff_time = 2s
queue_run_delay = 1s
"""


def build_numbered_message(number: int) -> bytes:
    padding = b".a line with a dot\r\n" * (40_000 if number % 500 == 0 else number % 100)
    message = (mail.HAM, mail.SPAM)[number % 2]
    return re.sub(rb"<\d+@", b"<%d@" % number, message) + padding


def list_recipients(number: int) -> list[str]:
    return [f"{user}+{number}@lab.test" for user in USERS[: 1 + number % 3]]


class InterruptibleProxy(socketserver.ThreadingTCPServer):
    """A TCP proxy between spamd and its next hop, which can simulate an outage."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port: int) -> None:
        super().__init__(("127.0.0.1", 0), None)
        self.target_port, self.is_enabled, self.client_sockets = target_port, True, set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client_socket, address):
        if self.is_enabled:
            with socket.create_connection(("127.0.0.1", self.target_port)) as server_socket:
                self.client_sockets.add(client_socket)
                threading.Thread(
                    target=self.copy_stream, args=(server_socket, client_socket), daemon=True
                ).start()
                self.copy_stream(client_socket, server_socket)
                self.client_sockets.discard(client_socket)

    def copy_stream(self, source, destination):
        with contextlib.suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                destination.sendall(data)
        with contextlib.suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)

    def interrupt(self, duration_seconds: float) -> None:
        self.is_enabled = False
        for client_socket in list(self.client_sockets):
            with contextlib.suppress(OSError):
                client_socket.shutdown(socket.SHUT_RDWR)
        time.sleep(duration_seconds)
        self.is_enabled = True


def submit_messages(port: int, numbers: range) -> None:
    with SmtpClient(port) as client:
        for number in numbers:
            assert client.send(build_numbered_message(number), list_recipients(number)) == [250]


def run_users(
    daemon: Daemon, client: HttpClient, stop_event: threading.Event
) -> tuple[set[str], collections.Counter]:
    """Make corrections and load pages. Return the acknowledged users, and the pages' statuses."""
    acknowledged_users, status_counts = set(), collections.Counter()
    for index, path in enumerate(itertools.cycle(CONSOLE_PAGES)):
        if stop_event.wait(0.3):
            break
        user, message = f"user{index}@lab.test", mail.build_message("spam", 5000 + index)
        with contextlib.suppress(OSError, http.client.HTTPException):  # the daemon was killed
            url = f"/v1/learn?class=spam&user={user}"
            if send_http_request(daemon.directory / "api", "POST", url, message)[0] == 200:
                acknowledged_users.add(user)
            status_counts[client.get(path).status] += 1
    return acknowledged_users, status_counts


def inject_faults(
    daemon: Daemon,
    proxy: InterruptibleProxy,
    mailbox_server: FakeSmtpServer,
    models: list[bytes],
    message_count: int,
) -> dict:
    """Inject faults at even intervals of deliveries, so that each affects mail in flight."""
    rng, fault_counts = random.Random(1), collections.Counter()
    faults = FAULTS * max(message_count // MESSAGES_PER_FAULT_ROUND, 1)
    path = daemon.state / CURRENT_MODEL
    for step, fault in enumerate(faults, 1):
        target_count, deadline = message_count * step // (len(faults) + 2), time.monotonic() + 60
        while len(mailbox_server.messages) < target_count and time.monotonic() < deadline:
            time.sleep(0.005)
        if fault == "daemon":
            daemon.kill()
            daemon.start()
            # The order in which the supervisor starts its children.
            pids = list_children(daemon.process.pid)[WORKER_COUNT:]
            child_pids = dict(zip(("writer", "learner"), pids, strict=False))
        elif fault in child_pids:
            os.kill(child_pids[fault], signal.SIGKILL)
            wait_until(partial(daemon.get_metric, "spamd_process_restarts_total", process=fault))
        elif fault == "outage":
            proxy.interrupt(rng.uniform(0.05, 0.5))
        else:
            model = models[step // len(FAULTS) % 2]
            path.write_bytes(model if fault == "swap" else model[: rng.randrange(len(model))])
        fault_counts[fault] += 1
    return fault_counts


def verify_deliveries(
    mailbox_server: FakeSmtpServer, log: str, message_count: int
) -> collections.Counter:
    delivery_counts = collections.Counter()
    failure_counts = collections.Counter(
        lost=0, bounced=log.count("status=bounced"), altered=0, missing_verdict=0
    )
    for received in mailbox_server.messages:
        number = int(re.search(rb"\+(\d+)@", received.recipients[0])[1])
        recipients = [recipient.decode() for recipient in received.accepted_recipients]
        delivery_counts.update(recipients)
        failure_counts["misdirected"] += not set(recipients) <= set(list_recipients(number))
        added_headers = received.data.removesuffix(build_numbered_message(number))
        header_pattern = rb"(?:(?:Received|X-Spam-\w+): .*\n(?:\t.*\n)*)+"
        failure_counts["altered"] += not re.fullmatch(header_pattern, added_headers)
        failure_counts["missing_verdict"] += (
            len(re.findall(rb"(?m)^X-Spam-Class: (ham|spam|unsure)\r", added_headers)) != 1
        )
    expected = {each for number in range(message_count) for each in list_recipients(number)}
    failure_counts["lost"] = len(expected - delivery_counts.keys())

    # Postfix logs the stage of each failure. Only a failure at end of data can cause a duplicate.
    ambiguous_counts = collections.Counter(
        recipient
        for recipient, reason in re.findall(r" to=<(\S+)>.*status=deferred (.*)", log)
        if re.search("(sending|reply to) end of (data|DATA)", reason) and "suspended" not in reason
    )
    duplicates = delivery_counts - collections.Counter(delivery_counts.keys())
    failure_counts["duplicated before the final dot"] = (duplicates - ambiguous_counts).total()
    deferral_count = log.count("status=deferred")
    print(f"deferrals: {deferral_count}, after the final dot: {ambiguous_counts.total()}")
    print(f"duplicates: {duplicates.total()}")
    return failure_counts


def verify_store(
    config: Config, acknowledged_users: set[str], status_counts: collections.Counter
) -> collections.Counter:
    with Site(config) as site:
        stored_users = {label.user_name for label in labels.read_labels(site.store, Selection())}
    failure_counts = collections.Counter()
    failure_counts["lost corrections"] = len(acknowledged_users - stored_users)
    failure_counts["console errors"] = status_counts[500]
    for name in ("samples.db", "history.db"):
        with contextlib.closing(sqlite3.connect(config.state / name)) as connection:
            [result] = connection.execute("PRAGMA integrity_check").fetchone()
            failure_counts["corrupt databases"] += result != "ok"
    print(f"corrections: {len(acknowledged_users)}, console statuses: {dict(status_counts)}")
    return failure_counts


def run_soak(message_count: int, setup: str) -> collections.Counter:
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(create_shared_directory())
        config = Config(state=create_personal_site(directory / "a"))
        with Site(config) as site:
            console_accounts.save_account(site.store, ACCOUNT, PASSWORD, must_exist=False)
        states = [config.state, mail.train_site(directory / "b", ("spam", "ham"))]
        models = [(state / CURRENT_MODEL).read_bytes() for state in states]
        mailbox_server = stack.enter_context(FakeSmtpServer(lmtp=True))
        reinjection_port, is_lmtp = find_free_port(), setup == "delivery-lmtp"
        proxy = InterruptibleProxy(mailbox_server.port if is_lmtp else reinjection_port)
        stack.enter_context(proxy)
        daemon = Daemon(
            directory / "spamd",
            ("smtp", "lmtp", "console"),
            next_hop=f"{'lmtp' if is_lmtp else 'smtp'}://127.0.0.1:{proxy.server_address[1]}",
            state=str(config.state),
            workers=WORKER_COUNT,
        )
        daemon.configure(http={"listen": [daemon.ports["http"], "unix:api"]})
        stack.enter_context(daemon)
        ports = {10124: daemon.ports["lmtp"], 10125: daemon.ports["smtp"], 10126: reinjection_port}
        postfix = Postfix(directory, setup, ports, mailbox_server.port, FAST_RETRY_CONFIG)
        stack.enter_context(postfix)

        pool, stop_event = stack.enter_context(ThreadPoolExecutor(5)), threading.Event()
        stack.callback(stop_event.set)
        users = pool.submit(run_users, daemon, open_console(daemon), stop_event)
        senders = [
            pool.submit(submit_messages, postfix.port, range(offset, message_count, 4))
            for offset in range(4)
        ]
        print("faults:", dict(inject_faults(daemon, proxy, mailbox_server, models, message_count)))
        for sender in senders:
            sender.result()
        for _ in itertools.takewhile(lambda _: postfix.count_queued_messages(), range(600)):
            time.sleep(1)
        stop_event.set()
        print(f"sent: {message_count}, split: {daemon.log.count(' copies=')}")
        failure_counts = verify_deliveries(mailbox_server, postfix.log, message_count)
        failure_counts.update(verify_store(config, *users.result()))
    return failure_counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=20_000)
    parser.add_argument("--setup", choices=["after-queue", "delivery-lmtp"], default="after-queue")
    arguments = parser.parse_args()
    install_stop_handlers()
    failure_counts = run_soak(arguments.messages, arguments.setup)
    for name, count in failure_counts.items():
        print(f"{name}: {count}")
    sys.exit(1 if failure_counts.total() else 0)


if __name__ == "__main__":
    main()
