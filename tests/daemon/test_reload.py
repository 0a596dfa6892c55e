import os
import resource
import shutil
import signal
from pathlib import Path

import pytest

from spamd.model import serialization
from spamd.storage.state_directory import replace_file
from tests.support import mail
from tests.support.client import connect, split_verdict
from tests.support.daemon import run_spamd
from tests.support.mail import HAM
from tests.support.processes import wait_until
from tests.support.protocols import build_milter_message, build_milter_options


@pytest.fixture(scope="module")
def inverted_model(tmp_path_factory):
    """A model file that classifies HAM as spam."""
    return mail.train_site(tmp_path_factory.mktemp("contrary"), ("spam", "ham")) / "current.model"


def fetch_verdict(client, next_hop):
    assert client.send(HAM) == [250]
    return split_verdict(next_hop.messages[-1].data)[0]


def test_model_reload_applies_to_an_open_connection(harness, inverted_model):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop, workers=2)
    client = harness.connect_client(daemon)
    assert fetch_verdict(client, next_hop) == "ham"
    replace_file(daemon.state / "current.model", inverted_model.read_bytes())
    wait_until(lambda: fetch_verdict(client, next_hop) == "spam")
    assert daemon.get_metric("spamd_model_reloads_total", result="ok") == 1
    wait_until(lambda: daemon.model_id == serialization.read_model(inverted_model).id)


def test_first_model_file_replaces_the_starter_model(harness, trained_model):
    daemon = harness.start_daemon(trained=False)
    daemon.reload()
    assert daemon.get_metric("spamd_model_starter") == 1
    assert daemon.get_metric("spamd_model_file_ok") == 1
    replace_file(daemon.state / "current.model", trained_model.read_bytes())
    wait_until(lambda: daemon.get_metric("spamd_model_starter") == 0)


CORRUPTIONS = {
    "truncated": lambda path, original: path.write_bytes(original[: len(original) // 2]),
    "emptied": lambda path, original: path.write_bytes(b""),
    "corrupt": lambda path, original: path.write_bytes(
        original[:-999] + b"garbage" + original[-992:]
    ),
    "missing": lambda path, original: path.unlink(),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_invalid_file_keeps_the_last_valid_model_across_worker_restarts(
    harness, inverted_model, corruption
):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop)
    path = daemon.state / "current.model"
    CORRUPTIONS[corruption](path, path.read_bytes())
    wait_until(lambda: "model rejected, still serving" in daemon.log)
    assert daemon.get_metric("spamd_model_reloads_total", result="failed") >= 1
    assert daemon.get_metric("spamd_model_file_ok") == 0
    assert fetch_verdict(harness.connect_client(daemon), next_hop) == "ham"

    os.kill(daemon.workers[0], signal.SIGKILL)
    wait_until(lambda: "starting another" in daemon.log)
    client = harness.connect_client(daemon)
    assert fetch_verdict(client, next_hop) == "ham"

    path.write_bytes(inverted_model.read_bytes())
    wait_until(lambda: fetch_verdict(client, next_hop) == "spam")
    assert daemon.get_metric("spamd_model_file_ok") == 1


def test_partly_written_model_is_never_served(harness, inverted_model):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop)
    client = harness.connect_client(daemon)
    new = inverted_model.read_bytes()
    with (daemon.state / "current.model").open("wb", buffering=0) as target:
        target.write(new[:-1])
        wait_until(lambda: "model rejected" in daemon.log)
        assert fetch_verdict(client, next_hop) == "ham"
        target.write(new[-1:])
    wait_until(lambda: fetch_verdict(client, next_hop) == "spam")


def test_sighup_changes_the_next_hop_and_drops_no_connection(harness):
    old, new = harness.start_next_hop(), harness.start_next_hop()
    daemon = harness.start_daemon(old)
    client = harness.connect_client(daemon)
    client.start_data()
    daemon.reload(next_hop=new.url)
    client.play_transcript("C: .\n S: 250")
    assert client.send(HAM) == [250]
    assert (len(old.messages), len(new.messages)) == (1, 1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"limits": {"recipient": 1}}, 'did you mean "recipients"'),
        ({"next_hop": None}, "needs a next hop"),
        ({"workers": 3}, "workers cannot change in a reload"),
    ],
)
def test_invalid_config_is_logged_and_the_old_one_is_kept(harness, change, reason):
    daemon = harness.start_daemon()
    daemon.reload(**change)
    assert "config rejected, keeping the old one" in daemon.log
    assert reason in daemon.log
    assert daemon.get_metric("spamd_config_ok") == 0
    assert harness.connect_client(daemon).send(HAM) == [250]


def test_invalid_model_at_startup_is_restored_or_reported_with_a_hint(harness, tmp_path):
    state = mail.train_site(tmp_path)
    original = serialization.read_model(state / "current.model").id
    (state / "current.model").write_text("invalid")
    assert harness.start_daemon(trained=False, state=str(state)).model_id == original

    (tmp_path / "current.model").write_text("invalid")
    stderr = run_spamd("serve", "--state", tmp_path, "--http", 0).stderr
    assert "not a spamd model" in stderr
    assert "remove it to serve the starter" in stderr


def test_a_worker_out_of_file_descriptors_loads_the_new_model(harness, inverted_model):
    daemon = harness.start_daemon(protocols=["milter"], next_hop=None)
    [worker] = daemon.workers
    with connect(daemon.ports["milter"]) as connection:
        connection.sendall(build_milter_options())
        connection.recv(99)
        descriptors = get_descriptors(worker)
        while len(descriptors) <= max(
            descriptors
        ):  # fill the gaps, so that the limit leaves none free
            harness.enter(connect(daemon.ports["milter"])).sendall(build_milter_options())
            descriptors = wait_until(lambda: get_descriptors(worker) - descriptors) | descriptors  # noqa: B023
        resource.prlimit(worker, resource.RLIMIT_NOFILE, (len(descriptors), len(descriptors)))
        replace_file(daemon.state / "current.model", inverted_model.read_bytes())

        def is_flagged():
            connection.sendall(build_milter_message(HAM))
            return b"X-Spam-Class\0 spam" in connection.recv(999)

        wait_until(is_flagged)
    assert daemon.workers == [worker]


def get_descriptors(pid):
    return {int(path.name) for path in Path(f"/proc/{pid}/fd").iterdir()}


def test_a_state_directory_restored_from_samples_db_is_refitted(harness, tmp_path):
    state, restored = mail.train_site(tmp_path), tmp_path / "restored"
    restored.mkdir()
    shutil.copy(state / "samples.db", restored)
    report = run_spamd("check", "--state", restored, "--http", 0)
    assert (report.returncode, "fitted model is missing" in report.stdout) == (1, True)
    daemon = harness.start_daemon(trained=False, state=str(restored))
    assert daemon.model_id == serialization.read_model(state / "current.model").id
    assert "(starter)" not in daemon.log
    assert "fitted model is missing" not in run_spamd("check", "--config", daemon.config).stdout


def test_learning_series_are_exported_from_zero(harness):
    daemon = harness.start_daemon(trained=False)
    samples = daemon.get_samples("spamd_samples")
    assert {(sample.labels["class"], sample.value) for sample in samples} == {
        ("ham", 0),
        ("spam", 0),
    }
    corrections = daemon.get_samples("spamd_corrections_total")
    assert {
        (sample.labels["from"], sample.labels["to"], sample.value) for sample in corrections
    } == {(verdict, label, 0) for verdict in ("ham", "spam", "unsure") for label in ("ham", "spam")}
