"""Compare spamd with rspamd and bogofilter, in one run on loopback: `make bench`.

The short form has three rounds. `--full` has nine, and adds more listeners, latency and scaling.
"""

import argparse
import contextlib
import functools
import itertools
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import chart, corpora, load, peers, populated_site
from benchmarks.bench import (
    Environment,
    create_environment,
    measure_command_cpu,
    measure_daemon_cpu,
    measure_interleaved,
    measure_server_cpu,
    print_header,
    print_row,
)
from spamd.config.schema import CURRENT_MODEL
from tests.support.daemon import SPAMD, Daemon
from tests.support.processes import find_free_port, get_memory_mb
from tests.support.servers import create_certificate
from tests.support.site import read_items

BULK_MESSAGE_COUNT = 15_000
RSPAMD = "rspamd with Redis"
SMTP = load.PROTOCOLS["smtp"]
# The lower bound for a NumPy-based command: import NumPy and read the files.
BASELINE_SCRIPT = """
import gc, os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.disable()
import numpy
for path in sys.stdin.read().splitlines():
    file = os.open(path, os.O_RDONLY)
    os.read(file, 65536)
    os.close(file)
os._exit(0)
"""


def benchmark_daemon_cpu(
    environment: Environment, rspamd: peers.Rspamd, daemon: Daemon, is_full: bool
) -> dict[str, float]:
    """Return the µs for each message of `spamassassin` with one client."""
    servers = {RSPAMD: functools.partial(measure_server_cpu, rspamd.pids, load.RSPAMD, rspamd.port)}
    for name in ("milter", "smtp", "lmtp", *["spamc", "http"] * is_full):
        servers[name] = functools.partial(
            measure_daemon_cpu, daemon, load.PROTOCOLS[name], daemon.ports[name]
        )
    if is_full:
        servers["smtp, one connection per message"] = functools.partial(
            measure_daemon_cpu, daemon, load.SMTP_WITHOUT_REUSE, daemon.ports["smtp"]
        )
        protocol = load.create_starttls_protocol(daemon.settings["smtp"]["tls"]["certificate"])
        servers["smtp with STARTTLS"] = functools.partial(
            measure_daemon_cpu, daemon, protocol, daemon.ports["smtp"]
        )
    messages = {name: environment.read_test_messages(name) for name in ("spamassassin", "modern")}
    round_count = 9 if is_full else 3
    with contextlib.ExitStack() as stack:
        if is_full:
            port = find_free_port()
            command = [sys.executable, "-m", "benchmarks.floor", str(port)]
            pid = stack.enter_context(
                peers.run_server([*command, str(environment.sink_port)], port)
            )
            servers["bare relay"] = functools.partial(measure_server_cpu, [pid], SMTP, port)
        results = compare_servers("CPU a message, one client", servers, messages, 1, round_count)
        compare_servers("CPU a message, four clients", servers, messages, 4, round_count)
    return results["spamassassin"]


def compare_servers(
    title, servers, messages, client_count, round_count
) -> dict[str, dict[str, float]]:
    results = {
        name: measure_interleaved(
            {
                key: functools.partial(measure_cpu, corpus_messages, client_count)
                for key, measure_cpu in servers.items()
            },
            round_count,
        )
        for name, corpus_messages in messages.items()
    }
    print_header(title, *(text for name in results for text in (f"{name}, µs", "rspamd ratio")))
    for key in servers:
        pairs = (
            (microseconds[key], f"{microseconds[RSPAMD] / microseconds[key]:.1f}")
            for microseconds in results.values()
        )
        print_row(key, *itertools.chain(*pairs))
    return results


def benchmark_latency(environment: Environment, rspamd: peers.Rspamd) -> None:
    messages = environment.read_test_messages("spamassassin") * 3

    def measure_half_capacity(protocol, port):
        return len(messages) / load.send_messages(protocol, port, messages)[0] / 2

    def measure_p99(protocol, port, rate):
        _, latencies = load.send_messages(protocol, port, messages, rate=rate)
        return statistics.quantiles(latencies, n=100)[-1] * 1e6

    def measure_p99_while_reloading(*arguments):
        swap_script = (
            f"while sleep 0.5; do cp {CURRENT_MODEL} next && mv next {CURRENT_MODEL}; done"
        )
        with subprocess.Popen(
            ["sh", "-c", swap_script], cwd=environment.state_directory
        ) as swap_process:
            try:
                return measure_p99(*arguments)
            finally:
                swap_process.terminate()

    with environment.create_daemon(has_console=True) as daemon:
        port = daemon.ports["smtp"]
        spamd_rate = measure_half_capacity(SMTP, port)
        rspamd_rate = measure_half_capacity(load.RSPAMD, rspamd.port)
        microseconds = measure_interleaved(
            {
                "rspamd": lambda: measure_p99(load.RSPAMD, rspamd.port, rspamd_rate),
                "direct": lambda: measure_p99(SMTP, environment.sink_port, spamd_rate),
                "spamd": lambda: measure_p99(SMTP, port, spamd_rate),
                "spamd, reloading twice a second": lambda: measure_p99_while_reloading(
                    SMTP, port, spamd_rate
                ),
            },
            round_count=3,
        )
    print_header("Latency at half of full load", "messages/s", "p99, µs", "fraction of rspamd")
    print_row("rspamd's scan", rspamd_rate, microseconds["rspamd"], "")
    for name in list(microseconds)[2:]:
        added_latency = microseconds[name] - microseconds["direct"]
        print_row(
            f"added by {name}",
            spamd_rate,
            added_latency,
            f"{added_latency / microseconds['rspamd']:.2f}",
        )


def benchmark_memory(rspamd: peers.Rspamd, daemon: Daemon) -> dict[str, float]:
    populated_site.open_console(daemon)
    rspamd_mb, spamd_mb = sum(map(get_memory_mb, rspamd.pids)), get_memory_mb(daemon.process.pid)
    print_header("Memory of all processes", "PSS, MB", "fraction of rspamd")
    print_row(RSPAMD, rspamd_mb, "1.00")
    print_row("spamd with the console", spamd_mb, f"{spamd_mb / rspamd_mb:.2f}")
    return {RSPAMD: rspamd_mb, "spamd": spamd_mb}


def benchmark_scaling(environment: Environment) -> None:
    messages = environment.read_test_messages("spamassassin") * 5
    print_header("SMTP with 16 clients", "messages/s", "PSS, MB")
    for workers in (1, 2):
        with environment.create_daemon(has_console=True, workers=workers) as daemon:
            seconds, _ = load.send_messages(SMTP, daemon.ports["smtp"], messages, 16)
            pss_mb = get_memory_mb(daemon.process.pid)
        print_row(f"`--workers {workers}`", len(messages) / seconds, pss_mb)


def benchmark_commands(
    environment: Environment, name: str, split_directory: Path, round_count: int
) -> dict[str, float]:
    train_directory, test_directory = split_directory / "train", split_directory / "test"
    directory = environment.directory / "bulk"
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "mail").mkdir(parents=True)
    test_files = itertools.cycle(corpora.list_labelled_paths(test_directory))
    for number, (_, path) in zip(range(BULK_MESSAGE_COUNT), test_files, strict=False):
        (directory / f"mail/{number}").hardlink_to(path)
    listings = {label: train_directory / label for label in ("ham", "spam")} | {
        "all": directory / "mail"
    }
    for key, source in listings.items():
        (directory / key).write_text("".join(f"{path}\n" for path in source.iterdir()))
    (directory / "both").write_text(
        (directory / "ham").read_text() + (directory / "spam").read_text()
    )
    baseline_command = [sys.executable, "-c", BASELINE_SCRIPT]
    state, train_count = (
        ["--state", directory / "state"],
        len(corpora.list_labelled_paths(train_directory)),
    )
    bogofilter = peers.Bogofilter(directory / "words")

    def measure_training(store, *runs):
        shutil.rmtree(store, ignore_errors=True)
        store.mkdir()
        return sum(measure_command_cpu(*run) for run in runs) / train_count

    bogofilter_runs = [
        (bogofilter.build_train_command(label), directory / label) for label in ("ham", "spam")
    ]
    microseconds = measure_interleaved(
        {
            "train": lambda: measure_training(
                directory / "state", [[*SPAMD, "train", *state, train_directory]]
            ),
            "bogofilter train": lambda: measure_training(directory / "words", *bogofilter_runs),
            "classify": lambda: (
                measure_command_cpu([*SPAMD, "classify", *state, directory / "mail"])
                / BULK_MESSAGE_COUNT
            ),
            "bogofilter classify": lambda: (
                measure_command_cpu(bogofilter.score_command, directory / "all")
                / BULK_MESSAGE_COUNT
            ),
            "classify baseline": lambda: (
                measure_command_cpu(baseline_command, directory / "all") / BULK_MESSAGE_COUNT
            ),
            "train baseline": lambda: (
                measure_command_cpu(baseline_command, directory / "both") / train_count
            ),
        },
        round_count,
    )
    for command_name, number in (("classify", BULK_MESSAGE_COUNT), ("train", train_count)):
        spamd_cpu, peer_cpu, baseline_cpu = (
            microseconds[command_name],
            microseconds[f"bogofilter {command_name}"],
            microseconds[f"{command_name} baseline"],
        )
        ratios = f"{spamd_cpu / peer_cpu:.2f}", f"{baseline_cpu / peer_cpu:.2f}"
        print_row(f"`{command_name}`, {number:,} of {name}", spamd_cpu, peer_cpu, *ratios)
    return {"bogofilter": microseconds["bogofilter classify"], "spamd": microseconds["classify"]}


def benchmark_startup(environment: Environment) -> None:
    def measure_wall_time(command):
        start_time = time.perf_counter()
        measure_command_cpu(command)
        return (time.perf_counter() - start_time) * 1000

    message = next(environment.train_directory.glob("ham/*"))
    milliseconds = measure_interleaved(
        {
            "spamd": lambda: measure_wall_time(
                [*SPAMD, "classify", "--state", environment.state_directory, message]
            ),
            "numpy": lambda: measure_wall_time([sys.executable, "-c", "import numpy"]),
        },
        round_count=11,
    )
    print_header("From start to exit", "spamd, ms", "`import numpy`, ms", "ratio")
    print_row(
        "`classify`, one message",
        milliseconds["spamd"],
        milliseconds["numpy"],
        f"{milliseconds['spamd'] / milliseconds['numpy']:.2f}",
    )


def prepare_sites(environment: Environment, rspamd: peers.Rspamd) -> None:
    items = read_items(environment.train_directory)

    def train_rspamd():
        for label, path in corpora.list_labelled_paths(environment.train_directory):
            rspamd.learn_message(label, path.read_bytes())

    with ThreadPoolExecutor() as pool:
        training = pool.submit(train_rspamd)
        populated_site.populate_site(environment.state_directory, items)
        training.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path, help="output path for the README's SVG chart")
    parser.add_argument("--full", action="store_true", help="run the full form")
    arguments = parser.parse_args()
    with create_environment() as environment:
        with peers.Rspamd(environment.directory / "rspamd") as rspamd:
            prepare_sites(environment, rspamd)
            tls = create_certificate(environment.directory) | {"required": False}
            with environment.create_daemon(has_console=True, smtp={"tls": tls}) as daemon:
                cpu = benchmark_daemon_cpu(environment, rspamd, daemon, arguments.full)
                memory_mb = benchmark_memory(rspamd, daemon)
            if arguments.full:
                benchmark_latency(environment, rspamd)
                benchmark_scaling(environment)
        print_header(
            "CPU a message, start-up included", "spamd, µs", "bogofilter, µs", "ratio", "baseline"
        )
        round_count = 9 if arguments.full else 3
        bulk_cpu = benchmark_commands(
            environment, "spamassassin", environment.train_directory.parent, round_count
        )
        benchmark_commands(environment, "sms", environment.unpack_corpus("sms"), round_count)
        benchmark_startup(environment)
    if arguments.chart:
        daemon_cpu = {RSPAMD: cpu[RSPAMD], "spamd": cpu["milter"]}
        panels = [
            ("Daemon CPU a message, with one client (spamd as a milter)", "µs", daemon_cpu),
            ("CPU a message to classify in bulk", "µs", bulk_cpu),
            ("Memory", "MB", memory_mb),
        ]
        arguments.chart.write_text(chart.render_bar_chart(panels))


if __name__ == "__main__":
    main()
