"""Measure worst-case time and memory: hostile mail, large mail, long runs and large stores.

python -m benchmarks.bounds [hostile] [large] [million] [training] [corrections]
"""

import base64
import contextlib
import itertools
import json
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import corpora, load
from benchmarks.bench import (
    Environment,
    create_environment,
    measure_command_usage,
    measure_server_cpu,
    print_header,
    print_row,
)
from benchmarks.hostile import MESSAGES, PLAIN, repeat_unit
from tests.support import postgres
from tests.support.daemon import SPAMD, run_spamd
from tests.support.processes import get_memory_mb, wait_until
from tests.support.protocols import send_http_request

SMTP = load.PROTOCOLS["smtp"]
RELAY_WORST_CASES = {
    "forged headers": repeat_unit(b"", b"X-Spam-Class:\na:\n"),
    "near forgeries": repeat_unit(b"", b"x-spam-\n"),
    "dot lines": repeat_unit(PLAIN, b".\r\n"),
    "dots between bare line ends": repeat_unit(PLAIN, b".\r.\n"),
    "short lines": repeat_unit(PLAIN, b"\r\n"),
}


def benchmark_hostile_messages(environment: Environment) -> None:
    cpu_times = {}
    with environment.create_daemon() as daemon:
        for name, build_message in (MESSAGES | RELAY_WORST_CASES).items():
            arguments = (
                [daemon.process.pid],
                SMTP,
                daemon.ports["smtp"],
                [build_message() + b"\r\n"],
                1,
            )
            cpu_times[name] = statistics.median(measure_server_cpu(*arguments) for _ in range(3))
    print_header(f"The slowest of {len(cpu_times)} hostile messages of 20 MB", "daemon CPU, ms")
    for name in sorted(cpu_times, key=cpu_times.get, reverse=True)[:5]:
        print_row(name, cpu_times[name] / 1000)


def benchmark_large_messages(environment: Environment) -> None:
    attachment = base64.encodebytes(random.Random(0).randbytes(19_000_000))
    messages = [PLAIN + attachment.replace(b"\n", b"\r\n")] * 50
    with environment.create_daemon() as daemon, ThreadPoolExecutor() as pool:
        future = pool.submit(load.send_messages, SMTP, daemon.ports["smtp"], messages, 50)
        peak_mb = 0.0
        while not future.done():
            peak_mb = max(peak_mb, get_memory_mb(daemon.process.pid))
    print_header("50 concurrent 25 MB messages", "seconds", "peak PSS, MB")
    print_row("SMTP", f"{future.result()[0]:.1f}", peak_mb)


def benchmark_memory_growth(environment: Environment) -> None:
    messages = list(
        itertools.islice(itertools.cycle(environment.read_test_messages("spamassassin")), 100_000)
    )
    print_header("Messages through one worker", "PSS, MB")
    with environment.create_daemon(workers=1) as daemon:
        for step in range(1, 11):
            load.send_messages(
                load.SMTP_WITHOUT_REUSE if step % 5 == 1 else SMTP,
                daemon.ports["smtp"],
                messages,
                16,
            )
            if step in (1, 5, 10):
                print_row(f"{step * len(messages):,}", f"{get_memory_mb(daemon.process.pid):.1f}")


def benchmark_training(environment: Environment) -> None:
    """Train on copies of the corpus, each with random words so that the vocabulary grows."""
    print_header("`train`, messages", "CPU a message, µs", "peak memory, MB")
    rng = random.Random(0)
    sources = [
        (label, path.read_bytes())
        for label, path in corpora.list_labelled_paths(environment.train_directory)
    ]
    for message_count in (20_000, 200_000):
        directory = environment.directory / f"corpus-{message_count}"
        for label in ("ham", "spam"):
            (directory / label).mkdir(parents=True)
        for index, (label, raw) in zip(
            range(message_count), itertools.cycle(sources), strict=False
        ):
            words = " ".join(rng.randbytes(4).hex() for _ in range(10)).encode()
            (directory / label / str(index)).write_bytes(
                raw.replace(b"\n\n", b"\n\n%b\n" % words, 1)
            )
        usage = measure_command_usage([*SPAMD, "train", "--state", directory / ".state", directory])
        print_row(
            f"{message_count:,}",
            (usage.ru_utime + usage.ru_stime) / message_count * 1e6,
            usage.ru_maxrss / 1024,
        )


def benchmark_corrections(environment: Environment) -> None:
    """Measure the time from starting `spamd learn` until every daemon gives the new verdict."""
    rng, table = random.Random(0), environment.directory / "samples.tsv"
    rows = (environment.unpack_corpus("sms") / "SMSSpamCollection").read_text().splitlines()
    table.write_text("".join(f"{rng.choice(rows)} {index}\n" for index in range(100_000)))
    print_header("A correction, with 100,000 samples stored", "slowest of five, seconds")
    with postgres.run_server() as database:
        for name, store, host_count in (
            ("SQLite", None, 1),
            ("PostgreSQL", database.create_database(), 3),
        ):
            with contextlib.ExitStack() as stack:
                daemons = [
                    environment.create_daemon(state="state", store=store) for _ in range(host_count)
                ]
                run_spamd("train", "--config", daemons[0].config, table, check=True)
                for daemon in daemons:
                    stack.enter_context(daemon)
                    wait_until(lambda: not daemon.get_metric("spamd_model_starter"), 60)  # noqa: B023
                max_latency = max(_measure_correction_latency(daemons, index) for index in range(5))
            print_row(f"{name}, {host_count} host{'s' * (host_count > 1)}", f"{max_latency:.1f}")


def _measure_correction_latency(daemons: list, index: int) -> float:
    text = "Sorry, I will call you later when I get home\n"
    label = ("spam", "ham")[index % 2]

    def check_verdicts():
        responses = (
            send_http_request(daemon.ports["http"], "POST", "/v1/classify", text)[2]
            for daemon in daemons
        )
        return [json.loads(response)["class"] == label for response in responses]

    assert not any(check_verdicts())
    start_time = time.perf_counter()
    run_spamd("learn", "--config", daemons[0].config, label, input=text, check=True)
    wait_until(lambda: all(check_verdicts()))
    return time.perf_counter() - start_time


if __name__ == "__main__":
    benchmarks = {
        "hostile": benchmark_hostile_messages,
        "large": benchmark_large_messages,
        "million": benchmark_memory_growth,
        "training": benchmark_training,
        "corrections": benchmark_corrections,
    }
    with create_environment() as environment:
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name](environment)
