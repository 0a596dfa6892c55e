"""How long an IMAP client waits when it moves 99 messages to Junk, on real Dovecot. Needs root.

python -m benchmarks.hook
"""

import contextlib
import statistics
import time

from benchmarks.bench import print_header, print_row
from tests.support import mail
from tests.support.daemon import run_spamd
from tests.support.learning_site import LearningSite, create_learning_site
from tests.support.processes import wait_until

MESSAGE_COUNT = 99
RUN_COUNT = 3


def time_move(site: LearningSite, destination: str) -> float:
    with site.dovecot.open_imap("ann") as imap:
        imap.create(destination)
        for index in range(MESSAGE_COUNT):
            imap.append("INBOX", None, None, mail.build_message("spam", index))
        imap.select("INBOX")
        start_time = time.perf_counter()
        status, response = imap.uid("MOVE", "1:*", destination)
        assert status == "OK", response
        return time.perf_counter() - start_time


def measure_move(destination: str, is_daemon_running: bool) -> tuple[float, float, int]:
    """Return the client's wait and the further wait for the queue, in seconds, and the labels."""
    with create_learning_site() as site, contextlib.ExitStack() as stack:
        if is_daemon_running:
            stack.enter_context(site.run_daemon())
        move_seconds = time_move(site, destination)
        start_time = time.perf_counter()
        if not is_daemon_running:
            stack.enter_context(site.run_daemon())
        wait_until(lambda: not site.list_queued(), timeout=120)
        drain_seconds = time.perf_counter() - start_time
        samples = run_spamd("samples", "--config", site.daemon.config, "--json").stdout
    return move_seconds, drain_seconds, len(samples.splitlines())


def main() -> None:
    print_header(
        f"{MESSAGE_COUNT} messages, median of {RUN_COUNT}",
        "Client waits, s",
        "Slowest, s",
        "Then all are stored in, s",
        "Labels",
    )
    for title, destination, is_daemon_running in [
        ("To Trash, which runs no hook", "Trash", True),
        ("To Junk", "Junk", True),
        ("To Junk, with spamd started afterwards", "Junk", False),
    ]:
        runs = [measure_move(destination, is_daemon_running) for _ in range(RUN_COUNT)]
        move_times, drain_times, label_counts = zip(*runs, strict=True)
        times = statistics.median(move_times), max(move_times), statistics.median(drain_times)
        print_row(title, *(f"{seconds:.2f}" for seconds in times), min(label_counts))


if __name__ == "__main__":
    main()
