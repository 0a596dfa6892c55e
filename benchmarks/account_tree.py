"""Measure `spamd train` on a tree of 1,000 accounts and a million messages.

python -m benchmarks.account_tree

Each account's newest messages are distinct variants of the SpamAssassin corpus. The older ones,
which are listed but never opened, are hard links.
"""

import itertools
import time
from pathlib import Path

from benchmarks import corpora
from benchmarks.bench import install_stop_handlers, measure_command_usage, print_header, print_row
from tests.support.daemon import SPAMD
from tests.support.servers import create_shared_directory

ACCOUNT_COUNT = 1000
MAILBOXES = {"ham": ("cur", 800), "spam": (".Junk/cur", 200)}  # directory, message count
DEFAULT_CAP = 50
NEWEST_TIME = 1_700_000_000


def build_tree(root: Path, corpus_directory: Path, account_count: int = ACCOUNT_COUNT) -> None:
    for label, (mailbox, message_count) in MAILBOXES.items():
        paths = sorted((corpus_directory / label).iterdir())
        messages = itertools.cycle([path.read_bytes() for path in paths])
        for account in range(account_count):
            directory = root / f"domain{account % 10}.test/user{account}/Maildir" / mailbox
            directory.mkdir(parents=True)
            names = [f"{NEWEST_TIME - 3600 * age}.host:2,S" for age in range(message_count)]
            for index, name in enumerate(names[:DEFAULT_CAP]):
                suffix = f"\nreference{account}x{index}\n".encode()
                (directory / name).write_bytes(next(messages) + suffix)
            for name in names[DEFAULT_CAP:]:
                (directory / name).hardlink_to(directory / names[0])


def main() -> None:
    install_stop_handlers()
    with create_shared_directory() as directory:
        build_tree(
            directory / "vmail", corpora.unpack_corpus("spamassassin", directory) / "random/train"
        )
        print_header("Cap", "Messages taken", "Seconds", "CPU seconds", "Peak MB")
        for cap in (5, DEFAULT_CAP):
            options = [] if cap == DEFAULT_CAP else ["--max-per-account", str(cap)]
            command = [*SPAMD, "train", "--state", directory / f"state{cap}", *options]
            start_time = time.monotonic()
            usage = measure_command_usage([*command, directory / "vmail"])
            print_row(
                cap,
                f"{2 * cap * ACCOUNT_COUNT:,}",
                f"{time.monotonic() - start_time:.0f}",
                f"{usage.ru_utime + usage.ru_stime:.0f}",
                usage.ru_maxrss // 1024,
            )


if __name__ == "__main__":
    main()
