"""Real Prometheus, with the shipped config, scrapes a daemon under load."""

import contextlib
import json
import shutil
import subprocess
import urllib.parse
import urllib.request

import pytest
import yaml

from spamd.metrics import REGISTRY
from tests.support import mail
from tests.support.daemon import run_spamd
from tests.support.processes import find_free_port, is_listening, kill_group, wait_until
from tests.support.requirements import require_program
from tests.support.servers import SNIPPETS, read_snippet

DASHBOARD = (SNIPPETS / "grafana-dashboard.json").read_text()


@contextlib.contextmanager
def start_prometheus(directory, daemon):
    """Yield a function that queries its HTTP API."""
    config = yaml.safe_load(
        read_snippet(SNIPPETS / "prometheus/scrape.yml", {10180: daemon.ports["http"]})
    )
    config["global"] = {"scrape_interval": "200ms", "evaluation_interval": "200ms"}
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(SNIPPETS / "prometheus/spamd-alerts.yml", directory)
    port = find_free_port()
    command = [
        require_program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
    ]
    command += [f"--web.listen-address=127.0.0.1:{port}", "--log.level=error"]
    process = subprocess.Popen(command, cwd=directory, start_new_session=True)

    def query_api(path, **parameters):
        url = f"http://127.0.0.1:{port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with urllib.request.urlopen(url) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            assert error.code == 503, error.read()  # still starting
            return {"result": []}

    try:
        wait_until(lambda: is_listening(port))
        yield query_api
    finally:
        kill_group(process)


def test_every_dashboard_query_returns_data(harness, tmp_path):
    daemon = harness.start_daemon(
        harness.start_next_hop(), trained=False, state=str(mail.train_site(tmp_path)), workers=2
    )
    assert (
        run_spamd("learn", "--config", daemon.config, "ham", input=mail.SPAM.decode()).returncode
        == 0
    )
    client = harness.connect_client(daemon)
    pending_queries = {
        target["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m")
        for panel in json.loads(DASHBOARD)["panels"]
        for target in panel["targets"]
    }
    with start_prometheus(tmp_path, daemon) as query_api:

        def have_all_queries_returned_data():
            for index in range(10):
                assert client.send(mail.build_message(("ham", "spam")[index % 2], index)) == [250]
            for query in list(pending_queries):
                if any(
                    row["value"][1] != "NaN" for row in query_api("query", query=query)["result"]
                ):
                    pending_queries.remove(query)
            return not pending_queries

        with contextlib.suppress(AssertionError):
            wait_until(have_all_queries_returned_data, 40)
        assert not pending_queries
        [group] = query_api("rules")["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
        assert [
            alert for alert in query_api("alerts")["alerts"] if alert["state"] == "firing"
        ] == []


def test_promtool_accepts_the_metrics(harness):
    daemon = harness.start_daemon()
    harness.connect_client(daemon).send(mail.HAM)
    command = [require_program("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=daemon.get("/metrics"), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", REGISTRY)
def test_every_metric_is_on_the_dashboard(name):
    assert name in DASHBOARD
