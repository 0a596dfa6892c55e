"""Learning beside a real daemon."""

import contextlib
import os
import signal
import sqlite3

import pytest

from spamd.config.schema import Config
from spamd.filter import Filter
from spamd.storage import model_registry
from spamd.training.service import TrainingService
from tests.support import samples
from tests.support.client import to_crlf
from tests.support.daemon import run_spamd
from tests.support.processes import (
    get_process_state,
    is_running,
    list_children,
    list_process_tree,
    wait_until,
)

SPAMMY = samples.build_message("spam", 9000, "from the quilting circle\n")


@pytest.fixture
def site(tmp_path):
    with TrainingService(Config(state=tmp_path / "state")) as site:
        site.add(samples.build_items(210))
        site.refitter.train(site.resolve_settings())
        site.publisher.publish()
        yield site


@pytest.fixture
def start_daemon(harness, site):
    def start_daemon(**learning):
        daemon = harness.start_daemon(
            trained=False, state=str(site.config.state), learning=learning
        )
        wait_until(site.has_learner)
        return daemon

    return start_daemon


@pytest.fixture
def get_verdict(harness):
    def get_verdict(daemon, raw):
        before = set(daemon.read_delivered())
        harness.connect_client(daemon).send(to_crlf(raw))
        copies = set(daemon.read_delivered()) - before
        for path in (daemon.inbox / "new").iterdir():
            path.unlink()
        return copies.pop().partition(b"X-Spam-Class: ")[2].split()[0].decode()

    return get_verdict


def test_a_correction_goes_live_and_is_undone(start_daemon, site, get_verdict):
    daemon = start_daemon()
    first = daemon.model_id
    assert get_verdict(daemon, SPAMMY) == "spam"
    run_spamd("learn", "ham", "--config", daemon.config, input=SPAMMY.decode(), check=True)
    wait_until(lambda: get_verdict(daemon, SPAMMY) == "ham")
    wait_until(lambda: daemon.get_metric("spamd_corrections_total", from_="spam", to="ham") == 1)
    wait_until(lambda: daemon.get_metric("spamd_samples", class_="ham") == 211)
    run_spamd("forget", "--config", daemon.config, input=SPAMMY.decode(), check=True)
    wait_until(lambda: daemon.model_id == first)


def test_the_filter_never_trains_on_its_own_verdicts(start_daemon, site, get_verdict):
    daemon, revision = start_daemon(), site.store.read_metadata().revision
    assert get_verdict(daemon, SPAMMY) == "spam"
    daemon.stop()
    assert site.store.read_metadata().revision == revision


def test_a_burst_is_batched_and_then_refitted(start_daemon, site):
    daemon = start_daemon()
    for item in samples.build_items(150, start=1000):
        site.learn(item.label, [item], source="http")
    wait_until(lambda: daemon.get_metric("spamd_corrections_total") == 300)
    wait_until(lambda: sum(model_registry.get_base(site.store).samples.values()) > 650, 60)
    wait_until(lambda: daemon.model_id == Filter.load(site.config.state).model.id)
    assert daemon.get_metric("spamd_refits_total", result="refused") == 0
    assert daemon.log.count("corrections published") < 150


def test_disputed_labels_and_users_at_their_limit_are_counted_without_names(start_daemon, site):
    daemon = start_daemon(user_daily_limit=2, refit_after_corrections=2)
    site.learn("ham", samples.build_items(2, ["spam"], start=1000), source="http", user="zebedee")
    wait_until(lambda: daemon.get_metric("spamd_disputed_labels") == 2)
    assert daemon.get_metric("spamd_users_at_limit") == 1
    assert daemon.get_metric("spamd_corrections_total", from_="spam", to="ham") == 2
    assert "zebedee" not in daemon.get("/metrics") + daemon.log


def test_a_refit_on_wrong_labels_is_rejected_once(start_daemon, site):
    daemon, base = start_daemon(), model_registry.get_base(site.store)
    site.learn("ham", samples.build_mislabelled(400), source="http")
    wait_until(lambda: "refit refused: of " in daemon.log)
    assert daemon.get_metric("spamd_refits_total", result="refused") == 1
    assert model_registry.get_base(site.store) == base
    run_spamd("forget", "--config", daemon.config, "--source", "http", check=True)
    wait_until(lambda: daemon.model_id == base.id)
    assert daemon.log.count("refitting") == 1


def test_forgetting_a_fitted_sample_refits_in_the_background(start_daemon, site):
    daemon = start_daemon()
    site.forget(samples.build_items(1))
    wait_until(lambda: "refit published: without the labels" in daemon.log)
    assert model_registry.get_base(site.store).samples == {"ham": 209, "spam": 209}


def test_an_acknowledged_correction_survives_a_kill(start_daemon, site, get_verdict):
    daemon = start_daemon()
    processes = list_process_tree(daemon.process.pid)
    with contextlib.closing(sqlite3.connect(site.config.state / "samples.db")) as connection:
        connection.execute("BEGIN EXCLUSIVE")  # so that no process is stopped while it has a lock
        os.killpg(daemon.process.pid, signal.SIGSTOP)
        wait_until(lambda: all(get_process_state(pid) == "T" for pid in processes))
    run_spamd("learn", "ham", "--config", daemon.config, input=SPAMMY.decode(), check=True)
    daemon.kill()
    wait_until(lambda: not any(map(is_running, processes)))
    daemon.start()
    wait_until(lambda: get_verdict(daemon, SPAMMY) == "ham")


def test_a_refit_ends_with_the_daemon(start_daemon, site):
    daemon = start_daemon(refit_after_corrections=1)
    learner = list_children(daemon.process.pid)[-1]
    site.learn("ham", samples.build_items(3000, ["ham"], start=1000), source="http")
    wait_until(lambda: "refitting" in daemon.log)
    processes = list_process_tree(learner)
    daemon.stop()
    wait_until(lambda: not any(map(is_running, processes)))
    assert "Traceback" not in daemon.log


def test_mail_flows_while_the_store_is_damaged(start_daemon, site, get_verdict):
    daemon, path = start_daemon(), site.config.state / "samples.db"
    original = path.read_bytes()
    path.write_bytes(b"junk" * 1000)
    wait_until(lambda: "learning has stopped" in daemon.log)
    assert daemon.get_metric("spamd_learning_ok") == 0
    assert get_verdict(daemon, SPAMMY) == "spam"
    path.write_bytes(original)
    wait_until(lambda: daemon.get_metric("spamd_learning_ok") == 1)


def test_the_cap_is_reported(start_daemon, site):
    daemon = start_daemon(max_store_mb=0.1)
    wait_until(lambda: daemon.get_metric("spamd_samples"))
    learned = run_spamd("learn", "ham", "--config", daemon.config, input=SPAMMY.decode())
    assert "of the oldest dropped" in learned.stdout
    wait_until(lambda: "oldest samples dropped" in daemon.log)
    assert daemon.get_metric("spamd_samples_dropped_total") == 421 - sum(
        site.count_samples().values()
    )
