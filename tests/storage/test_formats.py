"""What earlier releases stored must open in this one. Add examples here, and never replace one.

All are trained on `build_items(4, CLASSES)`. The number is that of the store and the model format.

site-1.tar.gz: a state directory, fitted as set-of-words and then as the default, and then one
correction by ann.

site-1-corrected.tar.gz and .sql.gz: a state directory and a PostgreSQL dump. The table row
"ok then" was trained twice as ham, and Ann+lists@example.test relabelled a trained spam. After a
fit, bob called a new message spam, and the administrator called "ok then" spam.

site-2.tar.gz and .sql.gz: a correction by ann, a fit, and a correction by the administrator. Also a
blocked domain, a correspondent, a console account and one message in the history.
"""

import gzip
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from spamd.config.schema import Config
from spamd.pipeline.history_service import HistoryService
from spamd.sources.item import SourceItem
from spamd.storage import console_accounts, correspondents, model_registry, senders
from spamd.storage.change_summary import ChangeSummary
from spamd.storage.history.search import HistoryFilter
from spamd.storage.labels import read_samples
from spamd.storage.selection import Selection
from spamd.training.user_service import list_users
from tests.support.history import configure_history
from tests.support.samples import build_items, build_message
from tests.support.site import Site

CLASSES = ("ham", "news", "spam")
CORRECTED = SourceItem("-", build_message("spam", 9000, "from the quilting circle\n"))


def extract_example(name, directory):
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        archive.extractall(directory)


@pytest.fixture
def first_site(tmp_path):
    extract_example("site-1.tar.gz", tmp_path)
    with Site(Config(state=tmp_path)) as site:
        yield site


def restore_example(name, site, request):
    if site.config.store:
        dump = Path(__file__).with_name(f"{name}.sql.gz").read_bytes()
        request.getfixturevalue("database_server").run_sql(site.config.store, gzip.decompress(dump))
    else:
        extract_example(f"{name}.tar.gz", site.config.state)
    return site


@pytest.fixture
def corrected_site(site, request):
    return restore_example("site-1-corrected", site, request)


def test_format_2_opens_whole(site, request):
    restore_example("site-2", site, request).apply_changes()
    assert site.add(build_items(4, CLASSES)) == ChangeSummary(known=12)
    assert site.get_verdict(CORRECTED, "ann") == "ham"
    assert site.get_verdict(*build_items(1, ["ham"], start=70)) == "news"
    for version in model_registry.list_versions(site.store):
        assert site.refitter.load_version(version).id == version.id
    [entry] = senders.read_entries(site.store, senders.SenderQuery())
    assert (entry.action, entry.pattern) == ("block", "blocked.test")
    assert correspondents.read_keys(site.store, 0)
    assert console_accounts.log_in(site.store, "admin", "an example password", 60)
    config = configure_history(site.config, keep_days=3650)
    with HistoryService(config) as history:
        [row] = history.search_rows(HistoryFilter(recipient="bob@lab.test")).rows
    assert row.to_json()["message_id"] == "<2@example.test>"


def test_the_samples_open_and_keep_their_digests(first_site):
    *trained, correction = read_samples(first_site.store, Selection())
    items = build_items(4, CLASSES)
    assert [sample.label.class_name for sample in trained] == [item.label for item in items]
    assert (correction.label.class_name, correction.label.user_name) == ("ham", "ann")
    assert correction.document.parts[0].text.endswith("from the quilting circle")
    assert first_site.add(items) == ChangeSummary(known=12)
    assert first_site.forget([CORRECTED]) == ChangeSummary(forgotten=1)


@pytest.mark.parametrize("index", [0, 1], ids=["textbook", "default"])
def test_each_kept_model_opens(first_site, index):
    version = model_registry.list_versions(first_site.store)[index]
    assert first_site.refitter.load_version(version).id == version.id
    first_site.refitter.roll_back(version)
    first_site.publisher.publish()
    served = first_site.load_filter()
    assert served.model.settings.preset == version.settings.preset
    assert first_site.get_verdict(CORRECTED, "ann") == "ham"
    scores = served.check(build_message("news", 50)).scores
    assert max(scores, key=scores.get) == "news"


def assert_migrated(site):
    samples = list(read_samples(site.store, Selection()))
    corrections = [
        (x.label.user_name, x.label.class_name) for x in samples if x.label.is_correction
    ]
    assert corrections == [("ann@example.test", "ham"), ("bob", "spam"), ("", "spam")]
    rows = [SourceItem(f"row{n}", "ok then", "ham", n) for n in range(2)]
    assert site.add([*build_items(4, CLASSES), *rows]) == ChangeSummary(known=14)
    assert len(samples) == 17
    assert [report.user for report in list_users(site)] == ["ann@example.test", "bob"]


def test_a_trained_label_becomes_the_administrators_and_a_users_becomes_personal(corrected_site):
    assert_migrated(corrected_site)
    corrected_site.apply_changes()
    base = model_registry.get_base(corrected_site.store)
    assert (base.cause, base.samples) == ("rebuild", {"ham": 5, "news": 4, "spam": 4})
    [relabelled] = build_items(1, ["spam"])
    assert corrected_site.get_verdict(relabelled, "ann@example.test") == "ham"
    [outcome] = corrected_site.classify([relabelled], "bob")
    assert max(outcome.scores, key=outcome.scores.get) == "spam"
    assert corrected_site.get_verdict(SourceItem("-", "ok then")) == "spam"


KILLED_MIGRATION = """
import os, sys, sqlalchemy
from pathlib import Path
from spamd.config.schema import Config
from spamd.storage.store import open_store

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute")
def kill(connection, cursor, statement, *arguments):
    if sys.argv[1] in statement:
        os.kill(os.getpid(), 9)

open_store(Config(state=Path(sys.argv[2]), store=sys.argv[3] or None)).read_metadata()
"""


def test_a_migration_that_is_killed_loses_nothing(corrected_site):
    config = corrected_site.config
    for statement in ("INSERT INTO labels", "CREATE INDEX labels", "COMMIT"):
        arguments = [statement, config.state, config.store or ""]
        process = subprocess.run([sys.executable, "-c", KILLED_MIGRATION, *arguments])
        assert process.returncode == -signal.SIGKILL
    assert_migrated(corrected_site)
