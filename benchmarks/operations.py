"""Time commands, console pages and recipient policy on a usual site, and on one ten times as large.

    python -m benchmarks.operations [SCALE...]    # as root, for Dovecot; by default 1 and 10

Each figure is the CPU in ms of all spamd's processes, for one run.
"""

import contextlib
import itertools
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import populated_site
from benchmarks.account_tree import build_tree
from benchmarks.bench import (
    Environment,
    create_environment,
    measure_command_cpu,
    print_header,
    print_row,
)
from benchmarks.history import fill_history
from spamd.config.schema import Config
from tests.support import postgres, signing
from tests.support.client import SmtpClient, to_crlf
from tests.support.daemon import SPAMD, Daemon
from tests.support.mail_store import run_mail_store
from tests.support.processes import get_cpu_seconds
from tests.support.site import Site, read_items

# At scale 1.
SAMPLE_COUNT, USER_COUNT, SENDER_ENTRY_COUNT, HISTORY_ROW_COUNT = 2000, 100, 1000, 20_000
ACCOUNT_COUNT, IMAP_MESSAGE_COUNT, RECIPIENT_COUNT, SIGNED_BYTES = 10, 200, 10, 30_000

MESSAGES_PER_RUN = 50
SEARCHES = {"recipient": "user0@lab.test", "subject": "oldest"}

type Timings = Iterator[tuple[str, float]]


def measure_spamd(*arguments) -> float:
    return measure_command_cpu([*SPAMD, *arguments]) / 1000


def measure_daemon(daemon: Daemon, function, *arguments, count: int = 1) -> float:
    """Return the mean of `count` calls, after one call that warms the caches."""
    function(*arguments)
    start_seconds = get_cpu_seconds(daemon.process.pid)
    for _ in range(count):
        function(*arguments)
    return (get_cpu_seconds(daemon.process.pid) - start_seconds) * 1000 / count


def time_training(environment: Environment, directory: Path, scale: int, items) -> Timings:
    build_tree(directory / "vmail", environment.train_directory, ACCOUNT_COUNT * scale)
    yield "`train`, tree", measure_spamd("train", "--state", directory / "a", directory / "vmail")
    with run_mail_store("maildir:~/Maildir", compression="") as store:
        for label, mailbox in (("ham", "INBOX"), ("spam", "Junk")):
            messages = [to_crlf(item.content) for item in items if item.label == label]
            messages = messages[: IMAP_MESSAGE_COUNT * scale // 2]
            store.append_messages("ann", mailbox, messages, ["\\Seen"])
        arguments = ["train", "--state", directory / "b", *store.build_imap_arguments("ann")]
        yield "`train`, IMAP", measure_spamd(*arguments)


def time_commands(daemon: Daemon) -> Timings:
    commands = ["check", "samples", "model show", "model list", "users list", "senders list"]
    commands += [f"history --{name} {value}" for name, value in SEARCHES.items()]
    for command in [*commands, "evaluate"]:
        yield f"`{command}`", measure_spamd(*command.split(), "--config", daemon.config)
    with postgres.run_server() as server:
        yield "`copy`", measure_spamd("copy", "--config", daemon.config, server.create_database())


def time_console(daemon: Daemon) -> Timings:
    client = populated_site.open_console(daemon)

    def load_page(path):
        assert client.get(path).status == 200, path

    searches = [f"/messages?{name}={value}" for name, value in SEARCHES.items()]
    for path in [*populated_site.CONSOLE_PAGES, *searches]:
        yield f"Console `{path}`", measure_daemon(daemon, load_page, path, count=3)


def time_mail(daemon: Daemon, scale: int, message: bytes) -> Timings:
    signed = signing.build_message() + b"cheap pills\r\n" * (SIGNED_BYTES * scale // 13)
    recipients = list(map(populated_site.format_user, range(RECIPIENT_COUNT * scale)))
    cases = {
        "LMTP, many recipients": (message, recipients),
        "LMTP, one recipient": (message, recipients[:1]),
        "LMTP, DKIM override": (signing.sign_message(signed), ["nobody@lab.test"]),
    }
    with SmtpClient(daemon.ports["lmtp"], lmtp=True) as client:
        for name, arguments in cases.items():
            yield name, measure_daemon(daemon, client.send, *arguments, count=MESSAGES_PER_RUN)
            time.sleep(1)  # for the writer
    assert daemon.get_metric("spamd_overrides_total", reason="allowed") > MESSAGES_PER_RUN


def time_site(environment: Environment, scale: int) -> Timings:
    directory = environment.directory / f"site{scale}"
    config, items = Config(state=directory / "state"), read_items(environment.train_directory)
    yield from time_training(environment, directory, scale, items)
    items.sort(key=lambda item: item.name[::-1])  # interleaves the classes
    with Site(config) as site:
        site.train(
            item._replace(content=item.content + b"\nvariant%d\n" % index)
            for index, item in zip(range(SAMPLE_COUNT * scale), itertools.cycle(items))
        )
    populated_site.populate_site(
        config.state, items, USER_COUNT * scale, SENDER_ENTRY_COUNT * scale
    )
    fill_history(config, HISTORY_ROW_COUNT * scale)
    measure_spamd("senders", "allow", signing.SENDER, "--state", config.state)
    with contextlib.ExitStack() as stack:
        dkim = {"dns_servers": [stack.enter_context(signing.DnsServer()).address]}
        daemon = environment.create_daemon(has_console=True, state=str(config.state), dkim=dkim)
        stack.enter_context(daemon)
        yield from time_console(daemon)
        yield from time_mail(daemon, scale, to_crlf(items[0].content))
        yield from time_commands(daemon)


def main(scales: list[int]) -> None:
    with create_environment() as environment:
        results = [dict(time_site(environment, scale)) for scale in scales]
    print_header("CPU, ms", *(f"Scale {scale}" for scale in scales))
    for name in results[0]:
        print_row(name, *(f"{each[name]:,.{int(each[name] < 10)}f}" for each in results))


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [1, 10])
