"""The history's cost and search times: `python -m benchmarks.history (recording | search)`."""

import argparse
import contextlib
import functools
import random
import tempfile
import time
from itertools import batched
from pathlib import Path

from benchmarks import load
from benchmarks.bench import create_environment, measure_interleaved, print_header, print_row
from spamd.config.schema import Config
from spamd.pipeline.history_service import HistoryService
from spamd.storage.history import ids, retention
from spamd.storage.history.database import HistoryDatabase
from spamd.storage.history.records import MessageRecord, RecipientRecord, insert_records
from spamd.storage.history.search import HistoryFilter
from tests.support import postgres
from tests.support.processes import get_cpu_seconds, wait_until

DAY = 86400
SPAN_SECONDS = 29.9 * DAY
BYTES_PER_ROUND = 20_000_000
VARIANTS = {
    "off": {"enabled": False},
    "rows only": {"enabled": True, "keep_text_days": 0},
    "rows and text": {"enabled": True},
    "rows and text, expiring as fast": {"enabled": True, "keep_days": 1 / DAY},
}


def benchmark_recording(store: str | None) -> None:
    """The CPU of all the daemon's processes. That of a PostgreSQL server is not included."""
    with create_environment() as environment, contextlib.ExitStack() as stack:
        daemons = {
            name: stack.enter_context(
                environment.create_daemon(
                    history=settings,
                    store=store,
                    state=str(environment.train_model(name, environment.train_directory)),
                )
            )
            for name, settings in VARIANTS.items()
        }
        print_header("CPU a milter message, µs", *VARIANTS)
        for corpus in ("spamassassin", "modern"):
            messages = environment.read_test_messages(corpus)
            messages *= max(BYTES_PER_ROUND // sum(map(len, messages)), 1)
            results = measure_interleaved(
                {
                    name: functools.partial(measure_daemon_cpu, daemon, messages)
                    for name, daemon in daemons.items()
                }
            )
            cells = (f"{x:.0f} ({x / results['off'] - 1:+.0%})" for x in results.values())
            print_row(corpus, *cells)


def measure_daemon_cpu(daemon, messages: list[bytes]) -> float:
    """Return the µs for each message, until the writer has stored all, and expired them if due."""
    settings = daemon.settings["history"]
    expected_count = daemon.get_metric("spamd_records_written_total") + len(messages)
    start_seconds = get_cpu_seconds(daemon.process.pid)
    load.send_messages(load.PROTOCOLS["milter"], daemon.ports["milter"], messages)
    time.sleep(7 if "keep_days" in settings else 1)
    if settings["enabled"]:
        wait_until(lambda: daemon.get_metric("spamd_records_written_total") >= expected_count)
    return (get_cpu_seconds(daemon.process.pid) - start_seconds) / len(messages) * 1e6


def generate_records(row_count: int):
    """One recipient a message, of 2,000; 200,000 senders; subjects of 45 characters or so."""
    rng, start_time = random.Random(1), time.time() - SPAN_SECONDS
    words = ["".join(rng.choices("etaoinshrdlucm", k=rng.randint(3, 8))) for _ in range(20_000)]
    for index in range(row_count):
        author = f"sender{(number := rng.randrange(200_000))}@domain{number % 9000}.example"
        subject = " ".join(rng.choices(words, k=7)) + " oldest" * (index == 0)
        header = f"From: A <{author}>\nSubject: {subject}\nMessage-ID: <{index}.{author}>\n\n"
        verdict = rng.choices(["ham", "spam", "unsure"], [70, 27, 3])[0]
        recipient = f"user{int(2000 * rng.random() ** 3)}@lab.test"
        yield MessageRecord(
            start_time + SPAN_SECONDS * index / row_count,
            "milter",
            rng.choice([author, f"bounce{index}@lists.example"]),
            f"user{number % 2000}" if index % 10 == 0 else "",
            f"{index * 2654435761 % 16**10:010X}",
            "3fa1c29e07b4",
            7000,
            [RecipientRecord(recipient, verdict, verdict == "spam", 0.5, "model", "accepted")],
            header.encode(),
            keeps_text=False,
        )


def fill_history(config: Config, row_count: int) -> None:
    with contextlib.closing(HistoryDatabase(config)) as history:
        allocator = ids.IdAllocator()
        for batch in batched(generate_records(row_count), 20_000, strict=False):
            insert_records(history, allocator, batch)


def benchmark_search(store: str | None, row_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        config = Config(state=Path(directory), store=store)
        fill_history(config, row_count)
        with contextlib.closing(HistoryDatabase(config)) as history:
            print(f"{row_count:,} rows, estimated at {retention.measure_size(history) >> 20:,} MB")
        if not store:
            print(f"history.db: {Path(directory, 'history.db').stat().st_size >> 20:,} MB")
        since = time.time() - 30 * DAY
        searches = {
            "busiest recipient": HistoryFilter(recipient="user0@lab.test"),
            "unknown recipient": HistoryFilter(recipient="nobody@lab.test"),
            "rare sender": HistoryFilter(sender="sender7@domain7.example"),
            "queue id": HistoryFilter(queue_id=f"{2654435761:010X}"),
            "one day": HistoryFilter(since=since + DAY, until=since + 2 * DAY),
            "subject of the oldest row alone": HistoryFilter(subject=" OLDEST"),
            "unknown @DOMAIN": HistoryFilter(sender="@nowhere.example"),
        }
        operations = {
            name: functools.partial(HistoryService.search_rows, criteria=criteria)
            for name, criteria in searches.items()
        } | {
            "volume of 30 days": functools.partial(HistoryService.count_volume, since=since),
            "outgoing spam": functools.partial(HistoryService.count_outgoing_spam, since=since),
        }
        print_header("Operation", "Least of 5, ms", "Our CPU, ms")
        for name, operation in operations.items():
            timings = [time_operation(config, operation) for _ in range(5)]
            print_row(name, *map(min, zip(*timings, strict=True)))


def time_operation(config: Config, operation) -> tuple[float, float]:
    """Return the elapsed and the CPU time in ms, on a new connection."""
    start_time, start_cpu = time.perf_counter(), time.process_time()
    with HistoryService(config) as service:
        operation(service)
    return (time.perf_counter() - start_time) * 1000, (time.process_time() - start_cpu) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["recording", "search"])
    parser.add_argument("--rows", type=int, default=5_000_000, help="needs 600 bytes of disk each")
    parser.add_argument("--postgresql", action="store_true", help="use a private server")
    arguments = parser.parse_args()
    with postgres.run_server() if arguments.postgresql else contextlib.nullcontext() as server:
        store = server and server.create_database()
        if arguments.benchmark == "recording":
            benchmark_recording(store)
        else:
            benchmark_search(store, arguments.rows)


if __name__ == "__main__":
    main()
