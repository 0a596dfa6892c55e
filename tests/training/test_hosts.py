"""Several daemons on one PostgreSQL database."""

import contextlib
import os
import re
import signal
import threading
import time
from pathlib import Path

import pytest

from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.sources.item import SourceItem
from spamd.storage import model_registry
from spamd.storage.labels import read_samples
from spamd.storage.selection import Selection
from spamd.training.service import TrainingService
from tests.support import postgres, samples
from tests.support.client import SmtpClient, to_crlf
from tests.support.daemon import run_spamd
from tests.support.processes import list_process_tree, wait_until
from tests.support.servers import ROOT


@pytest.fixture
def server():
    """One of its own, since these tests stop it."""
    with postgres.run_server() as server:
        yield server


class MailSender(threading.Thread):
    """Sends mail to a daemon without a pause, and keeps the reply codes. A failure ends it."""

    def __init__(self, daemon):
        super().__init__(daemon=True)
        self.codes, self._port, self._ending = [], daemon.ports["smtp"], threading.Event()
        self.start()

    def run(self):
        with (
            contextlib.suppress(OSError, ValueError, AssertionError),
            SmtpClient(self._port) as client,
        ):
            while not self._ending.wait(0.01):
                self.codes += client.send(to_crlf(samples.build_message("ham", len(self.codes))))

    def end(self):
        assert self.is_alive()
        self._ending.set()
        self.join()
        return set(self.codes)


def test_three_daemons_survive_a_database_outage_and_a_killed_refit(harness, server, tmp_path):
    url, learning = server.create_database(), {"refit_after_corrections": 50}
    hosts = [
        harness.start_daemon(trained=False, name=name, store=url, learning=learning)
        for name in "abc"
    ]
    loads = {host: MailSender(host) for host in hosts}

    def learn(host, number):
        raw = samples.build_message("spam", number, "from the quilting circle\n")
        return run_spamd("learn", "ham", "--config", host.config, input=raw.decode())

    def wait_for_new_model(old):
        wait_until(lambda: len(ids := {host.model_id for host in hosts}) == 1 and ids != {old})
        return hosts[0].model_id

    model = hosts[0].model_id
    run_spamd(
        "train",
        "--config",
        hosts[0].config,
        samples.write_class_directories(tmp_path / "mail", 1500),
        check=True,
    )
    model = wait_for_new_model(model)
    assert learn(hosts[1], 9000).returncode == 0
    model = wait_for_new_model(model)

    server.stop()
    failed = learn(hosts[0], 9001)
    assert failed.returncode == 1
    assert failed.stderr.startswith("spamd: PostgreSQL database postgres: ")
    assert loads[hosts[2]].end() == {250}
    hosts[2].stop()
    loads[hosts[2]] = MailSender(hosts[2].start())
    assert hosts[2].model_id == model
    wait_until(lambda: all("learning has stopped" in host.log for host in hosts))
    server.start()
    assert learn(hosts[0], 9001).returncode == 0
    model = wait_for_new_model(model)

    with TrainingService(Config(state=tmp_path / "operator", store=url)) as site:
        site.learn("spam", samples.build_items(50, ["spam"], start=5000), source="http")
        [refitting_host] = wait_until(lambda: [host for host in hosts if "refitting" in host.log])
        os.killpg(refitting_host.process.pid, signal.SIGSTOP)
        assert model_registry.get_base(site.store).cause == "train"
        hosts.remove(refitting_host)
        del loads[refitting_host]
        refitting_host.kill()
        wait_until(lambda: model_registry.get_base(site.store).cause == "refit")
        base, served_id = model_registry.get_base(site.store), site.publisher.publish()
    assert base.samples == {"ham": 1502, "spam": 1550}
    wait_until(lambda: {host.model_id for host in hosts} == {served_id})
    wait_until(lambda: any("refit published" in host.log for host in hosts))
    assert sum(host.log.count("refitting") for host in hosts) == 1
    assert [load.end() for load in loads.values()] == [{250}, {250}]
    assert not any("hunter2" in host.log for host in hosts)


def test_a_site_is_copied_whole(database_server, tmp_path):
    url, state = database_server.create_database(), tmp_path / "state"
    with TrainingService(Config(state=state)) as local:
        for count in (10, 300):
            local.add(samples.build_items(count))
            local.refitter.train(local.resolve_settings("bag-of-words"))
        local.learn("ham", [SourceItem("one", "casino")], source="http", user="ann")
        local.forget(samples.build_items(1))
        model = local.publisher.publish()

        assert "Copied 599 samples" in run_spamd("copy", "--state", state, url).stdout
        with TrainingService(Config(state=tmp_path / "other", store=url)) as shared:
            assert list(read_samples(shared.store, Selection())) == list(
                read_samples(local.store, Selection())
            )
            assert model_registry.list_versions(shared.store) == model_registry.list_versions(
                local.store
            )
            assert shared.is_rebuild_due()
            assert shared.publisher.publish() == model
    assert "already holds a site" in run_spamd("copy", "--state", state, url).stderr


@pytest.mark.parametrize(
    "url",
    [
        "mysql://a:hunter2@b/c",
        *(
            f"postgresql://a:{password}@localhost/c"
            for password in [
                "hunter2%zz",
                "x@hunter2",
                "hunter2/x",
                "1/hunter2",
                "x@y/hunter2",
                "hunter2/?user=",
                "x@?hunter2",
            ]
        ),
    ],
)
def test_a_bad_url_is_failed_without_its_password(url):
    with pytest.raises(UserError, match="write postgresql://") as error:
        TrainingService(Config(state=Path("unused"), store=url))
    assert "hunter2" not in str(error.value)


def test_the_documented_url_connects_and_a_missing_ca_is_named(server, tmp_path):
    port, ca_file = server.enable_tls()
    url = re.search(r"store: (\S+)", (ROOT / "docs/postgresql.md").read_text())[1]
    url = url.replace("db.example.net/spamd", f"localhost:{port}/postgres")
    with TrainingService(
        Config(state=tmp_path, store=re.sub(r"/etc/\S+\.pem", str(ca_file), url))
    ) as site:
        assert site.add(samples.build_items(1)).added == 2
    without_ca = Config(state=tmp_path, store=re.sub(r"&sslrootcert=[^&]+", "", url))
    with TrainingService(without_ca) as site, pytest.raises(UserError, match="set sslrootcert"):
        site.count_samples()


def test_a_frozen_database_sets_learning_ok_to_zero(harness, server):
    daemon = harness.start_daemon(trained=False, store=server.create_database())
    wait_until(lambda: daemon.get_metric("spamd_learning_ok") == 1)
    wait_until(lambda: daemon.get_samples("spamd_store_size_bytes"))
    time.sleep(0.5)  # for the learner to open its polling connection
    processes = list_process_tree(server.pid)
    try:
        for pid in processes:
            os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: daemon.get_metric("spamd_learning_ok") == 0)
    finally:
        for pid in processes:
            os.kill(pid, signal.SIGCONT)
    wait_until(lambda: daemon.get_metric("spamd_learning_ok") == 1)
