"""What corrections do to a site: wrong labels, disagreement, personalization, and a cold start.

SPAMD_CORPORA=DIR python -m benchmarks.learning [SCENARIO...]
"""

import contextlib
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks import corpora
from benchmarks.bench import print_header, print_row
from spamd.config.schema import Config
from spamd.evaluation.splits import Case, get_timestamp
from spamd.filter import Filter
from spamd.model.sample import Sample
from spamd.sources.item import SourceItem
from tests.support.site import Site, misfile_items, read_items, select_class

type Items = list[SourceItem]


@contextlib.contextmanager
def create_site(directory: Path, training: Items | None = None) -> Iterator[Site]:
    with (
        tempfile.TemporaryDirectory(dir=directory) as state,
        Site(Config(state=Path(state))) as site,
    ):
        site.configure_learning(user_daily_limit=10**6)
        if training:
            site.train(training)
        yield site


def read_split(directory: Path, name: str) -> tuple[Items, Items]:
    root = corpora.unpack_corpus(name.partition("/")[0], directory).parent / name
    return read_items(root / "train"), read_items(root / "test")


def count_flagged(site: Site, items: Items, user: str | None = None) -> tuple[int, ...]:
    """Return how many of the ham, and how many of the spam, get the verdict spam."""
    return tuple(
        site.count_verdicts(select_class(items, name), user)["spam"] for name in ("ham", "spam")
    )


def measure_wrong_labels(directory: Path) -> None:
    train, test = read_split(directory, "spamassassin/random")
    random.Random(0).shuffle(test)
    mislabelled = {name: select_class(test, name)[:100] for name in ("ham", "spam")}
    others = [item for item in test if item not in mislabelled[item.label]]
    columns = ["Before", "Corrected", "Refitted", "After `train`"]
    print_header("Ham flagged, spam caught", *columns)
    for user_count in (1, 3):
        for true_class, wrong_class in [("ham", "spam"), ("spam", "ham")]:
            with create_site(directory, train) as site:
                results = [count_flagged(site, others)]
                for index in range(user_count):
                    site.correct(wrong_class, *mislabelled[true_class], user=f"user{index}")
                results.append(count_flagged(site, others))
                validation = site.refit()
                results.append(count_flagged(site, others))
                site.train()
                results.append(count_flagged(site, others))
            cells = [f"{ham}, {spam}" for ham, spam in results]
            cells[2] += " (rejected)" * validation.is_rejected
            print_row(f"{user_count} call 100 {true_class} {wrong_class}", *cells)
    with create_site(directory, train) as site:
        before = count_flagged(site, others)
        site.correct("spam", *mislabelled["ham"][:20], user="ann")
        site.correct("ham", *mislabelled["ham"][:20], user="bob")
        results = [
            before,
            count_flagged(site, others),
            site.refit() and count_flagged(site, others),
        ]
    print_row("2 disagree about 20", *(f"{ham}, {spam}" for ham, spam in results), "")
    sizes = Counter(item.label for item in others)
    print(f"\nOf {sizes['ham']:,} ham and {sizes['spam']:,} spam, for the other users.")


def measure_misfiled(directory: Path) -> None:
    print_header("Ham flagged, spam caught", "Of", "Clean", "Misfiled")
    for name in ("spamassassin/random", "list-archive"):
        train, test = read_split(directory, name)
        results = [tuple(len(select_class(test, label)) for label in ("ham", "spam"))]
        for items in train, misfile_items(train):
            with create_site(directory, items) as site:
                results.append(count_flagged(site, test))
        print_row(name, *(f"{ham}, {spam}" for ham, spam in results))


def measure_locality(directory: Path) -> None:
    """Count the other good mail that is flagged for the author of many correct spam labels."""
    print_header("Ham flagged, spam caught", "Before", "Corrected", "Refitted")
    for name in ("spamassassin/random", "list-archive"):
        train, test = read_split(directory, name)
        with create_site(directory, train[::2]) as site:
            results = [count_flagged(site, test, "ann")]
            site.correct("spam", *select_class(train[1::2], "spam"), user="ann")
            results.append(count_flagged(site, test, "ann"))
            site.refit()
            results.append(count_flagged(site, test, "ann"))
        print_row(name, *(f"{ham}, {spam}" for ham, spam in results))


def measure_other_language(directory: Path) -> None:
    train, test = read_split(directory, "chinese")
    english = select_class(read_split(directory, "spamassassin/random")[1], "ham")
    print_header("A new site learns", "Chinese ham flagged", "English ham flagged")
    for title, items in [("chinese/train", train), ("its spam", select_class(train, "spam"))]:
        with create_site(directory) as site:
            for name in ("ham", "spam"):
                site.learn(name, select_class(items, name), source="learn")
            site.apply_changes()
            print_row(title, count_flagged(site, test)[0], count_flagged(site, english)[0])


def read_users(directory: Path) -> dict[str, tuple[Items, Items]]:
    root = corpora.unpack_corpus("users", directory)
    return {
        path.name: read_split(directory, f"users/{path.name}")
        for path in sorted(root.glob("user*"))
    }


def measure_personalization(directory: Path) -> None:
    users = read_users(directory)

    def compute_error(site: Site) -> str:
        errors = [
            max(outcome.scores, key=outcome.scores.get) != item.label
            for user, (_, test) in users.items()
            for item, outcome in zip(test, site.classify(test, user), strict=True)
        ]
        return f"{statistics.mean(errors):.2%}"

    print_header("users", "Error")
    with create_site(directory, [item for train, _ in users.values() for item in train]) as site:
        print_row("All labels pooled", compute_error(site))
    with create_site(directory) as site:
        for user, (train, _) in users.items():
            for name in ("ham", "spam"):
                site.learn(name, select_class(train, name), source="learn", user=user)
        site.apply_changes()
        print_row("Each user's labels as their own", compute_error(site))


def read_stream(directory: Path) -> Items:
    def get_date(item: SourceItem) -> float:
        return get_timestamp(Case("", b"", Sample(item.parse_document(), item.label))) or 0

    train, test = read_split(directory, "list-archive")
    return sorted(train + test, key=get_date)


def measure_cold_start(directory: Path) -> None:
    """Users move missed spam to Junk and flagged ham out of it, and archive some good mail.

    The moves teach what config/dovecot/learn/learn.sieve makes of them.
    """
    stream = read_stream(directory)
    print_header("Users", "Ham archived", "Labels", "Last third: spam caught", "Ham flagged")
    for user_count, archived_fraction in [(1, 0), (20, 0), (1, 0.05), (20, 0.05)]:
        rng, counts, label_count = random.Random(0), Counter(), 0
        with create_site(directory) as site:
            mail_filter = site.load_filter()
            for index, item in enumerate(stream):
                user = f"user{rng.randrange(user_count)}"
                [[outcome]] = mail_filter.check_each([(item.parse_document(), [[user]])])
                counts[item.label, outcome.unwanted] += index >= len(stream) * 2 / 3
                is_archived = rng.random() < archived_fraction and item.label == "ham"
                teaches_ham = is_archived and (outcome.starter or outcome.verdict == "unsure")
                if teaches_ham or outcome.unwanted != (item.label == "spam"):
                    site.learn(item.label, [item], source="learn", user=user)
                    site.apply_changes()
                    mail_filter, label_count = site.load_filter(), label_count + 1
        spam, ham = (
            f"{counts[name, True]} of {counts[name, True] + counts[name, False]}"
            for name in ("spam", "ham")
        )
        print_row(user_count, f"{archived_fraction:.0%}", label_count, spam, ham)


def measure_cost(directory: Path) -> None:
    """Time scoring, one message at a time, with 50,000 corrections by 1,000 users."""
    train, test = read_split(directory, "spamassassin/random")
    rng = random.Random(0)

    def append_random_words(item: SourceItem) -> SourceItem:
        words = " ".join(f"w{rng.randrange(10**6)}" for _ in range(10))
        return item._replace(content=item.content[:8000] + f"\n{words}\n".encode())

    with create_site(directory, train) as site:
        for index in range(1000):
            items = list(map(append_random_words, rng.sample(train, 50)))
            for name in ("ham", "spam"):
                site.learn(name, select_class(items, name), source="learn", user=f"user{index}")
        site.refit()
        corrected = site.load_filter()
        start = time.perf_counter()
        site.correct("spam", test[0], user="user0")
        print(f"\nStoring and publishing one more correction: {time.perf_counter() - start:.2f} s")
    shared = Filter(corrected.model.remove_personal_data())
    cases = {
        "No corrections on the site": (shared, "nobody"),
        "A user with none": (corrected, "nobody"),
        "A user with 50": (corrected, "user{}"),
    }
    totals = dict.fromkeys(cases, 0.0)
    for index, item in enumerate(test * 5):
        for title in rng.sample(list(cases), len(cases)):
            mail_filter, user = cases[title]
            users = [[user.format(index % 1000)]]
            start = time.thread_time()
            [_] = mail_filter.check_each([(item.parse_document(), users)])
            totals[title] += time.thread_time() - start
    print_header("Scoring", "µs", "Ratio")
    for title, seconds in totals.items():
        ratio = seconds / totals["No corrections on the site"]
        print_row(title, seconds / len(test) / 5 * 1e6, f"{ratio:.3f}")


SCENARIOS = {
    "wrong-labels": measure_wrong_labels,
    "misfiled": measure_misfiled,
    "locality": measure_locality,
    "other-language": measure_other_language,
    "personalization": measure_personalization,
    "cold-start": measure_cold_start,
    "cost": measure_cost,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        for scenario in sys.argv[1:] or SCENARIOS:
            SCENARIOS[scenario](Path(temporary_directory))
