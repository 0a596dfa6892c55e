"""What the store holds after each kind of change."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from spamd.errors import UserError
from spamd.sources.item import SourceItem
from spamd.storage import schema
from spamd.storage.change_summary import ChangeSummary
from spamd.storage.errors import DailyLimitError, InvalidClassError, StoreUnavailableError
from spamd.storage.labels import read_labels, read_samples
from spamd.storage.selection import Selection
from spamd.storage.size_cap import get_store_size
from spamd.storage.store import PAGE_SIZE
from spamd.training.service import TrainingService
from tests.support.samples import add_delivery_headers, build_items, build_message

ITEM = SourceItem("one", build_message("spam", 1))


def get_names(site, **criteria):
    return [sample.name for sample in read_samples(site.store, Selection(**criteria))]


def get_labels(site):
    labels = read_labels(site.store, Selection())
    return [
        (x.user_name or ("learn" if x.is_correction else "train"), x.class_name) for x in labels
    ]


def count_messages(site):
    return site.store.query(sa.select(sa.func.count()).select_from(schema.messages))[0][0]


def test_reading_a_new_site_creates_nothing(site):
    assert site.count_samples() == {}
    assert site.forget([ITEM]) == ChangeSummary(unknown=1)
    assert site.store.read_metadata().revision == 0
    assert not site.config.state.exists()


def test_the_migrations_produce_the_declared_columns(site):
    site.add(build_items(1))
    with site.store.database.use_connection() as connection:
        differences = compare_metadata(MigrationContext.configure(connection), schema.metadata)
    # schema.py declares no indexes, and SQLite has no model_files.
    assert [each for each in differences if each[0] not in ("remove_index", "add_table")] == []


def test_added_known_and_relabelled(site):
    assert site.add(build_items(PAGE_SIZE)) == ChangeSummary(added=2 * PAGE_SIZE)
    moved = [item._replace(label="ham") for item in build_items(3, ["spam"])]
    summary = site.add(build_items(PAGE_SIZE + 1, ["ham"]) + moved)
    assert summary == ChangeSummary(added=1, relabelled=3, known=PAGE_SIZE)
    assert site.count_samples() == {"ham": PAGE_SIZE + 4, "spam": PAGE_SIZE - 3}
    assert len(get_names(site)) == 2 * PAGE_SIZE + 1


def test_a_message_twice_in_one_run_is_stored_once(site):
    items = [ITEM._replace(label=label) for label in ("ham", "ham", "spam")]
    assert site.add(items) == ChangeSummary(added=1, known=1, relabelled=1)
    assert site.count_samples() == {"spam": 1}


def test_the_document_is_stored_without_attachment_bodies(site):
    raw = (
        b"Subject: caf\xe9\x00\nContent-Type: multipart/mixed; boundary=b\n\n--b\n\nsee below\n"
        b"--b\nContent-Type: application/pdf; name=a.pdf\n\nSECRET\n--b--\n"
    )
    item = SourceItem("caf\udce9\0", raw, "ham")
    site.add([item])
    [sample] = read_samples(site.store, Selection())
    assert sample.document == item.parse_document()
    [(data,)] = site.store.query(sa.select(schema.messages.c.document))
    assert b"a.pdf" in data
    assert b"SECRET" not in data


def test_an_error_in_the_last_source_changes_nothing(site):
    def read_source():
        yield from build_items(PAGE_SIZE)
        raise UserError("ambiguous")

    with pytest.raises(UserError):
        site.add(read_source())
    assert site.count_samples() == {}


def test_too_many_classes(site):
    with pytest.raises(InvalidClassError):
        site.add([SourceItem("row", f"text {n}", f"class{n}") for n in range(101)])
    assert site.count_samples() == {}


def test_a_delivered_copy_is_the_same_message(site):
    copy = SourceItem("copy", add_delivery_headers(ITEM.content))
    assert site.learn("spam", [ITEM], source="learn") == ChangeSummary(added=1)
    revision = site.store.read_metadata().revision
    assert site.learn(" Spam", [copy], source="learn") == ChangeSummary(known=1)
    assert site.store.read_metadata().revision == revision
    assert site.learn("ham", [copy], source="learn") == ChangeSummary(relabelled=1)
    assert site.count_samples() == {"ham": 1}
    summary = site.forget([ITEM, copy, SourceItem("other", "text")])
    assert summary == ChangeSummary(forgotten=1, unknown=1)
    assert count_messages(site) == 0


def test_each_author_keeps_a_label_and_forgetting_removes_one_at_a_time(site):
    site.add([ITEM._replace(label="spam")])
    for user, class_name in [("Ann+x@Lab.test", "ham"), ("bob", "spam"), (None, "ham")]:
        site.learn(class_name, [ITEM], source="learn", user=user)
    assert site.add([ITEM._replace(label="spam")]) == ChangeSummary(known=1)
    labels = [("train", "spam"), ("ann@lab.test", "ham"), ("bob", "spam"), ("learn", "ham")]
    assert (get_labels(site), count_messages(site)) == (labels, 1)

    assert site.forget([ITEM], "carol") == ChangeSummary(unknown=1)
    assert site.forget([ITEM], "BOB") == ChangeSummary(forgotten=1)
    assert site.forget([ITEM]) == ChangeSummary(forgotten=1, still_labelled=1)
    assert get_labels(site) == labels[:2]
    site.forget([ITEM])
    assert get_labels(site) == labels[1:2]
    assert site.forget([ITEM]) == ChangeSummary(forgotten=1)
    assert count_messages(site) == 0


def test_forgetting_a_user_keeps_the_administrators_samples(site):
    site.add(build_items(3))
    site.learn("ham", build_items(5, ["spam"]), source="http", user="ann")
    summary = site.forget_selection(Selection(user="ann"))
    assert summary == ChangeSummary(forgotten=5, still_labelled=3)
    assert (site.count_samples(), count_messages(site)) == ({"ham": 3, "spam": 3}, 6)


@pytest.mark.parametrize("user", [" ", "+", "+x", "@", "a\0\udcff"])
def test_no_user_name_becomes_the_administrators(site, user):
    site.learn("spam", [ITEM], source="http", user=user)
    [label] = read_labels(site.store, Selection(user=user))
    assert label.user_name


def test_an_unknown_class_is_rejected(site):
    with pytest.raises(InvalidClassError, match="no class 'spma', only ham, spam"):
        site.learn("spma", [ITEM], source="learn")


def test_a_tables_repeats_are_kept_and_forgotten_together(site):
    rows = [SourceItem(f"row{n}", "ok", "ham", n) for n in range(3)]
    assert site.add(rows) == ChangeSummary(added=3)
    assert site.add(rows) == ChangeSummary(known=3)
    assert (site.count_samples(), count_messages(site)) == ({"ham": 3}, 1)
    assert site.forget(rows[:1]) == ChangeSummary(forgotten=1)
    assert site.count_samples() == {}


def test_the_daily_limit_counts_every_change_and_outlasts_forgetting(site, monkeypatch):
    site.configure_learning(user_daily_limit=3)
    for class_name in ("spam", "ham", "ham", "spam"):
        site.learn(class_name, [ITEM], source="http", user="ann")
    site.forget_selection(Selection(user="ann"))
    with pytest.raises(DailyLimitError, match="'ann' may make 3"):
        site.learn("spam", [ITEM], source="http", user="Ann+more")
    assert site.count_samples() == {}
    assert site.learn("spam", [ITEM], source="http", user="bob") == ChangeSummary(added=1)
    tomorrow = time.time() + 24 * 3600 + 1
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert site.learn("spam", [ITEM], source="http", user="ann") == ChangeSummary(added=1)


def test_labels_are_selected_by_period_source_user_and_class(site):
    site.add([SourceItem(name, name, "ham") for name in ("/m/in/1", "/m/in:2", "/m/inbox/3")])
    midpoint = time.time()
    site.learn("spam", [SourceItem("ann's", "a")], source="http", user="ann")
    site.learn("ham", [SourceItem("bob's", "b")], source="spamc", user="bob")
    assert get_names(site, source="/m/in/") == ["/m/in/1", "/m/in:2"]
    assert get_names(site, source="spamc") == ["bob's"]
    assert get_names(site, since=midpoint, class_name="ham") == ["bob's"]
    assert get_names(site, until=midpoint) == get_names(site, source="train")
    assert get_names(site, user="ann") == ["ann's"]


def test_the_size_cap_drops_the_oldest_and_reports_it(site):
    site.configure_learning(max_store_mb=0.05)
    site.add(build_items(5, ["ham"]))
    summary = site.add(build_items(1000, ["spam"]))
    kept_count = 1000 - summary.dropped
    assert f"{summary.dropped} of the oldest dropped" in str(summary)
    assert site.count_samples() == {"ham": 5, "spam": kept_count}
    expected = [f"/mail/spam/{n}" for n in range(summary.dropped, 1000)]
    assert get_names(site, class_name="spam") == expected
    assert 0.045 < get_store_size(site.store) / 2**20 <= 0.05


def test_the_size_cap_never_empties_a_class(site):
    site.configure_learning(max_store_mb=1e-6)
    site.add(build_items(5))
    assert get_names(site) == ["/mail/ham/4", "/mail/spam/4"]


def test_concurrent_writers_lose_nothing(config, site):
    def learn(item):
        with TrainingService(config) as service:
            return service.learn(item.label, [item], source="learn").added

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(learn, build_items(10) * 2)) == 20
    assert site.count_samples() == {"ham": 10, "spam": 10}


def test_a_newer_format_is_rejected(config, site):
    site.add(build_items(1))
    with site.store.write() as metadata:
        metadata.format += 1
    with (
        TrainingService(config) as service,
        pytest.raises(StoreUnavailableError, match="upgrade spamd"),
    ):
        service.add(build_items(2))
