"""Mistakes on mail in date order, against the peers. docs/evaluation.md defines the protocol.

SPAMD_CORPORA=DIR python -m benchmarks.online [--development] [--spamd-only] [CORPUS...]
"""

import argparse
import contextlib
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import corpora
from benchmarks.bench import print_header, print_row
from benchmarks.ftrl import FtrlFilter
from benchmarks.peers import Bogofilter, Rspamd
from spamd.config.learning import LearningSettings
from spamd.evaluation import online
from spamd.evaluation.online import HAM, SPAM, OnlineCounts, OnlineFilter, StreamMessage
from spamd.evaluation.simulated_site import SimulatedSite, create_simulated_site
from spamd.evaluation.splits import Case
from spamd.message.document import Document
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings
from spamd.model.verdict import UNSURE
from spamd.storage.digest import compute_message_digest
from tests.support.processes import is_listening, wait_until

# Each corpus's splits. Every split of a corpus holds the same messages.
CORPUS_SPLITS = {"spamassassin": ("by-date", "random"), "list-archive": (".",)}
PEER_NAMES = ("bogofilter", "rspamd", "FTRL")
MAX_MISTAKE_RATIO = 0.5


class BogofilterFilter:
    """bogofilter with its default cutoffs."""

    def __init__(self, directory: Path) -> None:
        self._peer = Bogofilter(directory)
        self._has_wordlist = False

    def classify_message(self, message: StreamMessage) -> str:
        if not self._has_wordlist:  # bogofilter fails without one
            return UNSURE
        return (SPAM, HAM, UNSURE)[self._run_command(self._peer.score_command, message)]

    def learn_message(self, message: StreamMessage) -> None:
        self._run_command(self._peer.build_train_command(message.label), message)
        self._has_wordlist = True

    def _run_command(self, command: list[str], message: StreamMessage) -> int:
        """Return the exit status, which is the verdict."""
        path = f"{message.case.name}\n"
        result = subprocess.run(command, input=path, capture_output=True, text=True, check=False)
        if result.returncode not in (0, 1, 2):
            raise RuntimeError(f"bogofilter failed on {message.case.name}: {result.stderr}")
        return result.returncode


class RspamdFilter:
    def __init__(self, peer: Rspamd) -> None:
        self._peer = peer
        wait_until(lambda: is_listening(peer.port))  # the scanner may start after the controller

    def classify_message(self, message: StreamMessage) -> str:
        symbols = self._peer.scan_message(Path(message.case.name).read_bytes())["symbols"]
        return SPAM if "BAYES_SPAM" in symbols else HAM if "BAYES_HAM" in symbols else UNSURE

    def learn_message(self, message: StreamMessage) -> None:
        self._peer.learn_message(message.label, Path(message.case.name).read_bytes())


@contextlib.contextmanager
def create_filter(name: str) -> Iterator[OnlineFilter]:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()), name)
        match name:
            case "spamd":
                yield stack.enter_context(
                    create_simulated_site(ModelSettings(), LearningSettings())
                )
            case "bogofilter":
                yield BogofilterFilter(directory)
            case "rspamd":
                peer = stack.push(Rspamd(directory))  # stops Redis even if the start is interrupted
                yield RspamdFilter(peer.__enter__())
            case "FTRL":
                yield FtrlFilter()


def read_cases(directory: Path) -> list[Case]:
    cases = []
    for label, path in corpora.list_labelled_paths(directory):
        raw = path.read_bytes()
        sample = Sample(Document.parse(raw), label)
        cases.append(Case(str(path), compute_message_digest(raw), sample))
    return cases


def read_stream(root: Path, *, is_development: bool) -> list[StreamMessage]:
    """Return all of a corpus, or only the messages that are in the `train` part of every split."""
    first_split, *other_splits = CORPUS_SPLITS[root.name]
    cases = read_cases(root / first_split / "train")
    if is_development:
        for split in other_splits:
            digests = {case.group_key for case in read_cases(root / split / "train")}
            cases = [case for case in cases if case.group_key in digests]
    else:
        cases += read_cases(root / first_split / "test")
    stream = online.build_stream(cases, ModelSettings())
    if undated_count := len(cases) - len(stream):
        print(f"\n{root.name}: {undated_count} messages without a date are left out.")
    return stream


def report_stream(
    title: str, stream: list[StreamMessage], filter_names: list[str], feedback: online.Feedback
) -> None:
    print_header(title, "Flagged ham", "Missed spam", "Mistakes", "Unsure ham", "Labels")
    counts_by_filter, notes = {}, []
    for name in filter_names:
        with create_filter(name) as online_filter:
            results = list(online.replay_stream(stream, online_filter, feedback))
        counts = counts_by_filter[name] = OnlineCounts.from_results(results)
        mistake_counts = counts.flagged_ham, counts.missed_spam, counts.mistakes
        print_row(name, *mistake_counts, counts.unsure_ham, counts.learned)
        if isinstance(online_filter, SimulatedSite):
            notes.append(
                f"{counts.ham:,} ham and {counts.spam:,} spam. spamd's starter scored "
                f"{online_filter.starter_message_count:,}; {online_filter.refit_count} refits "
                f"were published and {online_filter.rejected_refit_count} rejected."
            )
    own = counts_by_filter.pop("spamd")
    if counts_by_filter:
        name, best = min(counts_by_filter.items(), key=lambda item: item[1].mistakes)
        ratio = own.mistakes / best.mistakes
        is_met = ratio <= MAX_MISTAKE_RATIO and own.flagged_ham <= best.flagged_ham
        notes.append(
            f"spamd makes {ratio:.2f} times the mistakes of {name}, the best peer, and flags "
            f"{own.flagged_ham} ham against {best.flagged_ham}. The target, {MAX_MISTAKE_RATIO} "
            f"at no more flagged ham, is {'met' if is_met else 'missed'}."
        )
    print("", *notes, sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="*", choices=list(CORPUS_SPLITS))
    parser.add_argument("--development", action="store_true", help="use only the train parts")
    parser.add_argument("--spamd-only", action="store_true", help="run no peer")
    parser.add_argument(
        "--feedback", choices=online.FEEDBACK_MODES, default=online.DEFAULT_FEEDBACK
    )
    arguments = parser.parse_args()
    for signal_number in signal.SIGTERM, signal.SIGHUP:  # unwind, which stops the servers
        signal.signal(signal_number, lambda number, frame: sys.exit(128 + number))
    filter_names = ["spamd", *(() if arguments.spamd_only else PEER_NAMES)]
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.corpus or CORPUS_SPLITS:
            root = corpora.unpack_corpus(name, Path(directory))
            stream = read_stream(root, is_development=arguments.development)
            title = f"{name}, development" if arguments.development else name
            report_stream(title, stream, filter_names, arguments.feedback)
            if name == "spamassassin":
                print("The starter was fitted on this corpus, so its verdicts are not held out.")


if __name__ == "__main__":
    main()
