"""Measure CPU per message for every interface, by size, content, classes and connections.

python -m benchmarks.sizes
"""

import base64
import itertools
import random
import shutil
import time

from benchmarks import load, peers
from benchmarks.bench import (
    Environment,
    create_environment,
    measure_command_cpu,
    measure_server_cpu,
    print_header,
    print_row,
)
from spamd import Filter
from tests.support.daemon import SPAMD

# name -> (size in bytes, messages per run)
SIZES = {
    "1 KB": (1000, 2000),
    "30 KB": (30_000, 1000),
    "1 MB": (10**6, 40),
    "25 MB": (25 * 10**6, 2),
}
CONTENT_KINDS = ("plain", "HTML", "Chinese")


def build_message(kind: str, size: int, words: list[str], seed: int) -> bytes:
    rng = random.Random(seed)
    if kind == "Chinese":
        text = "".join(chr(rng.randrange(0x4E00, 0x5A00)) for _ in range(min(size, 30_000) // 4))
        content_type = "text/plain; charset=utf-8\r\nContent-Transfer-Encoding: base64"
        block = base64.encodebytes(text.encode()).replace(b"\n", b"\r\n")
    else:
        line_template = '<p style="margin:0"><a href="http://example.org/{0}">{0}</a> {1}</p>\r\n'
        line_template = line_template if kind == "HTML" else "{0} {1}\r\n"
        lines = (
            line_template.format(rng.choice(words), " ".join(rng.choices(words, k=9)))
            for _ in range(500)
        )
        content_type, block = f"text/{kind.lower()}", "".join(lines).encode()
    header = (
        f"From: a@example.org\r\nSubject: Sample {seed}\r\nContent-Type: {content_type}\r\n\r\n"
    )
    raw = header.encode() + block * (size // len(block) + 1)
    return raw[: raw.rindex(b"\n", 0, size) + 1]


def measure_interfaces(
    environment: Environment,
    daemon,
    rspamd: peers.Rspamd,
    messages: list[bytes],
    connection_count: int,
) -> list:
    spamd_pids = [daemon.process.pid]
    cells = [
        measure_server_cpu(
            rspamd.pids,
            load.RSPAMD,
            rspamd.port,
            messages[: 10**7 // len(messages[0]) + 1][:200],
            1,
        )
    ]
    for protocol_name, protocol in load.PROTOCOLS.items():
        cells.append(
            measure_server_cpu(
                spamd_pids, protocol, daemon.ports[protocol_name], messages, connection_count
            )
        )
    if connection_count > 1:
        return [*cells, "", "", ""]

    spam_filter, start_time = Filter.load(daemon.state), time.process_time()
    for raw in messages:
        spam_filter.check(raw)
    cells.append((time.process_time() - start_time) / len(messages) * 1e6)
    directory = environment.directory / "sized"
    shutil.rmtree(directory, ignore_errors=True)
    for index, raw in enumerate(messages):
        path = directory / ("ham", "spam")[index % 2] / str(index)
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        path.write_bytes(b"Message-ID: <%d@example.org>\r\n" % index + raw)
    for command, state in (("classify", daemon.state), ("train", directory / ".state")):
        cells.append(
            measure_command_cpu([*SPAMD, command, "--state", state, directory]) / len(messages)
        )
    return cells


def benchmark_single_message_commands(environment: Environment, words: list[str]) -> None:
    names = ("classify", "explain", "learn spam", "forget")
    print_header("One message, from start to exit, ms of CPU", *(f"`{name}`" for name in names))
    for name, (size, _) in SIZES.items():
        (path := environment.directory / "one").write_bytes(build_message("HTML", size, words, 0))
        runs = (
            [*SPAMD, *command.split(), "--state", environment.state_directory, path]
            for command in names
        )
        print_row(f"{name} HTML", *(measure_command_cpu(run) / 1000 for run in runs))


def main() -> None:
    with (
        create_environment() as environment,
        peers.Rspamd(environment.directory / "rspamd") as rspamd,
    ):
        for label in ("ham", "spam"):
            for path in sorted(environment.train_directory.glob(f"{label}/*"))[:300]:
                rspamd.learn_message(label, path.read_bytes())
        posts = sorted(environment.unpack_corpus("newsgroups").glob("test/*/*"))[::10]
        words = [
            word for post in posts for word in post.read_text("latin-1").split() if word.isalpha()
        ]
        states = {
            2: environment.state_directory,
            20: environment.train_model(
                "twenty", environment.unpack_corpus("newsgroups") / "train"
            ),
        }
        print_header("µs a message", "rspamd", *load.PROTOCOLS, "library", "`classify`", "`train`")
        for class_count, connection_count in ((2, 1), (20, 1), (2, 500)):
            with environment.create_daemon(state=str(states[class_count]), workers=2) as daemon:
                kinds = CONTENT_KINDS if (class_count, connection_count) == (2, 1) else ["HTML"]
                for (name, (size, message_count)), kind in itertools.product(SIZES.items(), kinds):
                    distinct_messages = [
                        build_message(kind, size, words, seed)
                        for seed in range(min(message_count, 10))
                    ]
                    messages = list(
                        itertools.islice(
                            itertools.cycle(distinct_messages), max(message_count, connection_count)
                        )
                    )
                    suffix = f", {class_count} classes" if class_count > 2 else ""
                    if connection_count > 1:
                        suffix += f", {connection_count} connections"
                    print_row(
                        f"{name} {kind}{suffix}",
                        *measure_interfaces(
                            environment, daemon, rspamd, messages, connection_count
                        ),
                    )
        benchmark_single_message_commands(environment, words)


if __name__ == "__main__":
    main()
