"""Regenerates the tables of docs/accuracy.md: `SPAMD_CORPORA=DIR python -m benchmarks.accuracy`.

It needs bogofilter, rspamd and redis-server, and takes a few minutes.
"""

import os
import random
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.corpora import list_labelled_paths, unpack_corpus
from benchmarks.peers import Bogofilter, Rspamd
from spamd import Filter
from spamd.evaluation import splits, trials
from spamd.evaluation.formatting import format_percent
from spamd.evaluation.summary import Ranking, Summary, summarize_predictions
from spamd.features.zones import extract_body
from spamd.message.document import Document, Part
from spamd.model.build_starter import build_starter
from spamd.model.fit import fit_model
from spamd.model.holdout_metrics import compute_rank_error
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings
from spamd.model.starter import load_starter
from tests.model import synthetic_ham

DATASET_NAMES = ("spamassassin/random", "spamassassin/by-date", "sms", "chinese", "list-archive")
STARTER_DATASET_NAMES = ("modern", "list-archive", "chinese", "sms", "users")
SETTINGS = ModelSettings()
MAX_GAIN = 20
SMALL_CLASS_SIZE, DRAW_COUNT = 25, 10

Files = Sequence[tuple[str, Path]]


def print_table(title: str, *rows: Iterable[object]) -> None:
    headings, *lines = ([str(cell) for cell in row] for row in rows)
    print(f"\n{title}\n")
    for cells in headings, ["---"] * len(headings), *lines:
        print(f"| {' | '.join(cells)} |", flush=True)


def read_samples(files: Files) -> list[Sample]:
    return [Sample(Document.parse(path.read_bytes()), label) for label, path in files]


def get_spam_mask(files: Files) -> np.ndarray:
    return np.array([label == "spam" for label, _ in files])


def compute_spam_log_odds(spam_filter: Filter, documents: Iterable[Document]) -> np.ndarray:
    return np.array(
        [
            outcome.scores["spam"] - outcome.scores["ham"]
            for outcome in spam_filter.check_all(documents)
        ]
    )


def evaluate_spamd(train: Files, test: Files) -> Summary:
    train_cases, test_cases = (
        [
            splits.Case(str(path), path, sample)
            for (_, path), sample in zip(files, read_samples(files), strict=True)
        ]
        for files in (train, test)
    )
    classes = sorted({label for label, _ in train})
    result = trials.predict_splits(
        splits.split_by_test_set(train_cases, test_cases), classes, SETTINGS
    )
    return summarize_predictions(result, SETTINGS, "", 0)


def evaluate_bogofilter(train: Files, test: Files, work_directory: Path) -> Ranking:
    def run_command(command: list[str], paths: Iterable[Path]) -> list[str]:
        names = "".join(f"{path}\n" for path in paths)
        result = subprocess.run(command, input=names, capture_output=True, text=True, check=False)
        return result.stdout.splitlines()

    peer = Bogofilter(Path(tempfile.mkdtemp(dir=work_directory), "bogofilter"))
    for label in "ham", "spam":
        run_command(
            peer.build_train_command(label),
            (path for file_label, path in train if file_label == label),
        )
    lines = run_command(peer.score_command, (path for _, path in test))
    return Ranking(np.array([float(line.split()[-1]) for line in lines]), get_spam_mask(test), True)


def evaluate_rspamd(train: Files, test: Files, work_directory: Path) -> Ranking:
    def score_file(path: Path) -> float:
        symbols = peer.scan_message(path.read_bytes()).get("symbols", {})
        for name, sign in ("BAYES_SPAM", 1), ("BAYES_HAM", -1):
            if name in symbols:
                return sign * float(symbols[name]["options"][0].rstrip("%"))
        return 0.0

    with Rspamd(Path(tempfile.mkdtemp(dir=work_directory), "rspamd")) as peer:
        for label, path in train:
            peer.learn_message(label, path.read_bytes())
        return Ranking(np.array([score_file(path) for _, path in test]), get_spam_mask(test), True)


def report_peer_comparison(datasets: dict[str, tuple[Files, Files]], work_directory: Path) -> None:
    rank_rows, verdict_rows, gains, flagged, ham = [], [], [], 0, 0
    for name, (train, test) in datasets.items():
        summary, peers = (
            evaluate_spamd(train, test),
            [
                evaluate_bogofilter(train, test, work_directory),
                evaluate_rspamd(train, test, work_directory),
            ],
        )
        errors = [compute_rank_error(peer.log_odds, peer.is_positive) for peer in peers]
        gains.append(min(errors) / max(summary.one_minus_auc, 1e-9))
        missed = summary.spam_missed_at["0.001"], peers[0].compute_miss_rate(0.001)
        percentages = map(format_percent, (summary.one_minus_auc, *errors))
        rank_rows.append([name, *percentages, f"{gains[-1]:.1f}", *map(format_percent, missed)])
        flagged_count, ham_count = summary.confusion["ham"]["spam"], summary.classes["ham"].count
        flagged, ham = flagged + flagged_count, ham + ham_count
        percentages = map(
            format_percent, (summary.spam_caught, summary.unsure, summary.calibration_error)
        )
        verdict_rows.append([name, f"{flagged_count} of {ham_count:,}", *percentages])
    missed = "Missed: spamd", "Missed: bogofilter"
    print_table(
        "1-AUC", ["Set", "spamd", "bogofilter", "rspamd", "Times less", *missed], *rank_rows
    )
    mean = statistics.geometric_mean(min(gain, MAX_GAIN) for gain in gains)
    print(f"\nGeometric mean, with each gain capped at {MAX_GAIN}: {mean:.1f} times less")
    headings = "Set", "Ham flagged", "Spam caught", "Unsure", "Calibration error"
    print_table("Default thresholds", headings, *verdict_rows)
    print(f"\nHam flagged in all: {flagged} of {ham:,}, {format_percent(flagged / ham)}")


def report_small_training_sets(
    datasets: dict[str, tuple[Files, Files]], work_directory: Path
) -> None:
    rows = []
    for name, (train, test) in datasets.items():
        documents, errors = [sample.document for sample in read_samples(test)], []
        for seed in range(DRAW_COUNT):
            shuffled = random.Random(seed).sample(train, len(train))
            subset = [
                f
                for c in ("ham", "spam")
                for f in [f for f in shuffled if f[0] == c][:SMALL_CLASS_SIZE]
            ]
            spam_filter = Filter(fit_model(read_samples(subset), SETTINGS))
            scores = [compute_spam_log_odds(spam_filter, documents)]
            scores.append(evaluate_bogofilter(subset, test, work_directory).log_odds)
            errors.append(
                [compute_rank_error(log_odds, get_spam_mask(test)) for log_odds in scores]
            )
        rows.append([name, *map(format_percent, np.mean(errors, axis=0))])
    headings = "Set", "spamd", "bogofilter"
    print_table(f"1-AUC with {SMALL_CLASS_SIZE} messages a class", headings, *rows)


def format_verdict_counts(spam_filter: Filter, documents: Iterable[Document]) -> list[str]:
    """Return the number of documents, of unsure verdicts and of spam verdicts."""
    verdicts = [outcome.verdict for outcome in spam_filter.check_all(documents)]
    counts = len(verdicts), verdicts.count("unsure"), verdicts.count("spam")
    return [f"{count:,}" for count in counts]


def report_starter_metrics(work_directory: Path) -> None:
    build = build_starter(Path(os.environ["SPAMD_CORPORA"]))
    rows = [
        [name, *format_verdict_counts(Filter(build.held_out_models[name]), documents)]
        for name, documents in build.sources.items()
    ]
    print_table("The starter, by held-out source", ["Source", "Ham", "Unsure", "Flagged"], *rows)

    spam_filter, rows = Filter(load_starter()), []
    for name in STARTER_DATASET_NAMES:
        rows.append([name])
        for label in "ham", "spam":
            # The files in chinese/raw are outside its train and test splits.
            paths = unpack_corpus(name, work_directory).glob(f"**/{label}/*")
            documents = (Document.parse(p.read_bytes()) for p in paths if p.parts[-3] != "raw")
            rows[-1] += format_verdict_counts(spam_filter, documents)
    for category in synthetic_ham.CATEGORIES:
        documents = (Document.parse(raw) for raw in synthetic_ham.build_messages(category))
        counts = format_verdict_counts(spam_filter, documents)
        rows.append([f"synthetic {category}", *counts, "", "", ""])
    headings = "Set", "Ham", "Unsure", "Flagged", "Spam", "Unsure", "Caught"
    print_table("The starter, on other mail", headings, *rows)


def report_good_word_attack(train: Files, test: Files) -> None:
    """Measure the verdicts after adding ham text to each test spam."""
    spam_filter, test_samples = Filter(fit_model(read_samples(train), SETTINGS)), read_samples(test)
    spam = [document for document, label, *_ in test_samples if label == "spam"]
    ham = " ".join(
        extract_body(document.parts)[0] for document, label, *_ in test_samples if label == "ham"
    )
    ham = " ".join(ham.replace("<", " ").split())
    hidden_template = '<div style="display:none">{}</div>'
    attacks = {
        "Nothing": lambda parts, text: parts,
        "Hidden in HTML, first": lambda parts, text: (
            Part("text/html", "", hidden_template.format(text[:20_000])),
            *parts,
        ),
        **{
            f"{size:,} characters at the end": lambda parts, text, size=size: (
                *parts,
                Part("text/plain", "", text[:size]),
            )
            for size in (500, 2000, 20_000)
        },
        "2,000 characters at the start": lambda parts, text: (
            Part("text/plain", "", text[:2000]),
            *parts,
        ),
    }
    rows = []
    for name, attack in attacks.items():
        offsets = random.Random(0).sample(range(len(ham) - 20_000), len(spam))
        modified_spam = [
            Document(document.header, attack(document.parts, ham[offset : offset + 20_000]))
            for document, offset in zip(spam, offsets, strict=True)
        ]
        verdicts = np.array([outcome.verdict for outcome in spam_filter.check_all(modified_spam)])
        percentages = (
            format_percent(np.mean(verdicts == verdict)) for verdict in ("spam", "unsure", "ham")
        )
        rows.append(
            [
                name,
                f"{np.median(compute_spam_log_odds(spam_filter, modified_spam)):.1f}",
                *percentages,
            ]
        )
    print_table("Good-word attack", ["Added", "Median log odds", "Spam", "Unsure", "Ham"], *rows)


def main(work_directory: Path) -> None:
    def load_split(name: str) -> tuple[Files, Files]:
        unpack_corpus(name.partition("/")[0], work_directory)
        return list_labelled_paths(work_directory / name / "train"), list_labelled_paths(
            work_directory / name / "test"
        )

    datasets = {name: load_split(name) for name in DATASET_NAMES}
    report_peer_comparison(datasets, work_directory)
    newsgroups_summary = evaluate_spamd(*load_split("newsgroups"))
    accuracy = (
        sum(newsgroups_summary.confusion[label][label] for label in newsgroups_summary.classes)
        / newsgroups_summary.tested
    )
    print(
        f"\nnewsgroups: accuracy {format_percent(accuracy)}, "
        f"calibration error {format_percent(newsgroups_summary.calibration_error)}"
    )
    report_small_training_sets(datasets, work_directory)
    report_starter_metrics(work_directory)
    report_good_word_attack(*datasets["spamassassin/random"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
