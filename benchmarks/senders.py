"""The cost of 100,000 sender list entries: `python -m benchmarks.senders`."""

import contextlib
import functools
import time

from benchmarks import load
from benchmarks.bench import create_environment, measure_interleaved, print_header, print_row
from benchmarks.populated_site import generate_sender_list
from spamd.config.load import ConfigSource
from spamd.policy.recipient_filter import CopyOutcomes, RecipientFilter
from spamd.policy.sender_files import ImportDefaults
from spamd.policy.sender_filter import Recipients, SenderFilter
from spamd.policy.sender_service import SenderService
from spamd.storage.sender_index import Scope
from tests.support.processes import get_cpu_seconds, wait_until
from tests.support.protocols import send_http_request

ENTRY_COUNT = 100_000
BYTES_PER_ROUND = 14_000_000
ROUND_COUNT = 11


def measure_daemon_cpu(daemon, messages: list[bytes]) -> float:
    start_seconds = get_cpu_seconds(daemon.process.pid)
    load.send_messages(load.PROTOCOLS["milter"], daemon.ports["milter"], messages)
    return (get_cpu_seconds(daemon.process.pid) - start_seconds) / len(messages) * 1e6


def measure_lookup_cpu(config, messages: list[bytes]) -> float:
    """Time each lookup alone, after scoring has displaced its data from the CPU's caches."""
    recipient_filter = RecipientFilter.for_site(config, with_aliases=False)
    sender_filter, seconds = SenderFilter(config.state), 0.0
    sender_filter.reload()
    for message in messages:
        outcome = recipient_filter.filter.check(message)
        clock_start_time, start_time = time.thread_time(), time.thread_time()
        if sender_filter.may_match(message, may_be_flagged=not outcome.is_ham):
            recipients = Recipients(("to@bench.test",))
            sender_filter.match_message(
                recipient_filter, message, recipients, CopyOutcomes(outcome)
            )
        seconds += time.thread_time() - start_time - (start_time - clock_start_time)
    return seconds / len(messages) * 1e6


def measure_change_seconds(daemon, service: SenderService) -> float:
    address, message = daemon.ports["http"], b"From: a@new.test\r\n\r\nHello\r\n"
    start_time = time.perf_counter()
    service.add_entry("block", "new.test", Scope())
    wait_until(lambda: b"blocked" in send_http_request(address, "POST", "/v1/classify", message)[2])
    return time.perf_counter() - start_time


def main() -> None:
    with create_environment() as environment, contextlib.ExitStack() as stack:
        daemons = {
            name: stack.enter_context(
                environment.create_daemon(
                    state=str(environment.train_model(name, environment.train_directory))
                )
            )
            for name in ("empty", "control", "listed")
        }
        config = ConfigSource(daemons["listed"].config).load()
        service = stack.enter_context(SenderService(config))
        assert (
            service.import_list(generate_sender_list(ENTRY_COUNT), ImportDefaults()).changed
            == ENTRY_COUNT
        )
        print(
            f"A change is served after {measure_change_seconds(daemons['listed'], service):.2f} s"
        )
        print_header(
            "CPU a message, µs",
            "No entries",
            "No entries, again",
            f"{ENTRY_COUNT:,}",
            "The lookup alone",
        )
        for corpus in ("spamassassin", "modern"):
            messages = environment.read_test_messages(corpus)
            repeated = messages * max(BYTES_PER_ROUND // sum(map(len, messages)), 1)
            empty, *others = measure_interleaved(
                {
                    name: functools.partial(measure_daemon_cpu, daemon, repeated)
                    for name, daemon in daemons.items()
                },
                ROUND_COUNT,
            ).values()
            lookup = measure_lookup_cpu(config, repeated)
            cells = [f"{x:.0f} ({x / empty - 1:+.1%})" for x in others]
            cells.append(f"{lookup:.1f} ({lookup / empty:.1%})")
            print_row(f"{corpus}, milter", f"{empty:.0f}", *cells)


if __name__ == "__main__":
    main()
