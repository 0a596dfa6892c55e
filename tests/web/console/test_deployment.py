"""The console's process, `make run`, and the documented proxy."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from spamd.config.load import ConfigSource
from tests.support.console import ACCOUNT, PASSWORD, ConsoleDaemon, HttpClient
from tests.support.daemon import SPAMD, Daemon
from tests.support.office_mail import build_message
from tests.support.processes import (
    find_free_port,
    is_listening,
    kill_group,
    list_children,
    wait_until,
)
from tests.support.requirements import require_program
from tests.support.servers import ROOT, SNIPPETS, create_certificate, read_snippet


def find_console_pids(daemon):
    """After a login, these are the children that have loaded argon2."""
    children = list_children(daemon.process.pid)
    return [pid for pid in children if "argon2" in Path(f"/proc/{pid}/maps").read_text()]


def test_daemon_imports_none_of_the_consoles_libraries():
    program = "import sys, spamd.cli.serve; from spamd.daemon import service; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "spamd.daemon.worker" in modules
    assert {"argon2", "jinja2", "spamd.web.console"}.isdisjoint(modules)


def test_mail_flows_while_the_console_hangs_and_it_restarts(daemon):
    client = HttpClient(daemon)
    client.log_in()
    [pid] = find_console_pids(daemon)
    os.kill(pid, signal.SIGSTOP)
    daemon.deliver(build_message("ham", 500))
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: daemon.get_metric("spamd_process_restarts_total", process="console"))
    assert client.get("/messages").status == 200
    assert daemon.stop() == 0


def test_reload_applies_the_consoles_settings(daemon):
    client = HttpClient(daemon, Host="mail.example.com")
    assert client.get("/login").status == 421
    daemon.reload(console={"url": "https://mail.example.com"})
    wait_until(lambda: is_accepted(client))


def is_accepted(client):
    try:
        return client.get("/login").status == 200
    except ConnectionError:  # the old process exited during the request
        return False


def test_hosts_on_postgresql_share_accounts_sessions_and_mail(database_server, tmp_path):
    store = database_server.create_database()
    with (
        ConsoleDaemon(tmp_path / "first", store=store) as first,
        ConsoleDaemon(tmp_path / "second", store=store) as second,
    ):
        first.run("console", "add", ACCOUNT, input=PASSWORD)
        first.deliver(build_message("ham", 500, subject="Sent to the first host"))
        first_client = HttpClient(first)
        first_client.log_in()
        client = HttpClient(second, **first_client.headers)
        assert "Sent to the first host" in client.get("/messages").text
        for path in ("/", "/review", "/review/disputed", "/senders", "/users", "/model", "/audit"):
            assert client.get(path).status == 200, path
        for path in ("/messages?subject=%00", "/senders?search=%00", "/review/disputed?user=%00"):
            assert client.get(path).status == 200, path


def test_make_run_prints_a_login_link_to_a_new_site(tmp_path, open_page):
    recipe = re.search(r"(?s)\$\(BIN\)/spamd (serve .*?)\n\n", (ROOT / "Makefile").read_text())[1]
    recipe = re.sub(r"(?<=127.0.0.1:)\d+", lambda _: str(find_free_port()), recipe)
    daemon = Daemon(tmp_path, ())
    arguments = shlex.split(recipe.replace("\\\n", "").replace(":inbox", f":{daemon.inbox}"))
    daemon.command = [*SPAMD, *arguments, "--config", daemon.config]
    with daemon:
        link = wait_until(lambda: re.search(r"http://127.0.0.1\S+token=\S+", daemon.log))[0]
        page = open_page(link, log_in=False)
        page.goto(link)
        expect(page.get_by_role("heading", name="What to do next")).to_be_visible()
        for name, text in [
            ("Messages", "No mail yet"),
            ("Review", "No unsure mail"),
            ("Senders", "The lists are empty"),
            ("Users", "No user has corrected mail"),
            ("Model", "No model has been fitted yet"),
        ]:
            page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
            expect(page.get_by_text(text)).to_be_visible()


def test_no_login_link_is_printed_by_default(daemon):
    assert daemon.stop() == 0
    assert "token=" not in daemon.log


def test_example_config_opens_the_console_on_loopback():
    config = ConfigSource(SNIPPETS / "config.yaml").load()
    assert [address.host for address in config.console.listen] == ["127.0.0.1"]
    assert config.is_history_enabled


def test_console_works_behind_nginx_with_tls_and_a_prefix(start_daemon, open_page, tmp_path):
    port, tls = find_free_port(), create_certificate(tmp_path)
    url = f"https://localhost:{port}/spamd/"
    daemon = start_daemon(console={"url": url})
    daemon.deliver(build_message("spam", 500))
    snippet = read_snippet(SNIPPETS / "nginx/spamd-console.conf", {10181: daemon.ports["console"]})
    temporary_paths = "".join(
        f"{name}_temp_path {tmp_path}/{name};"
        for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
        f"http {{ access_log off; {temporary_paths} server {{ listen 127.0.0.1:{port} ssl;"
        f"ssl_certificate {tls['certificate']}; ssl_certificate_key {tls['key']};\n{snippet} }} }}"
    )
    command = [require_program("nginx"), "-e", "stderr", "-c", tmp_path / "nginx.conf"]
    nginx = subprocess.Popen(command, start_new_session=True)
    try:
        wait_until(lambda: is_listening(port))
        page = open_page(url, ignore_https_errors=True)
        for path in ("", "messages", "review", "senders", "users", "model"):
            page.goto(url + path)
            targets = re.findall(r'(?:href|src|action)="([^#"][^"]*)"', page.content())
            assert [target for target in targets if not target.startswith("/spamd/")] == []
        page.goto("senders")
        page.get_by_label("Address or domain").fill("bad.example")
        page.get_by_role("button", name="Add").click()
        expect(page.get_by_role("status")).to_contain_text("Blocked bad.example")
        assert page.url == f"{url}senders"
        [cookie] = [each for each in page.context.cookies() if each["name"] == "spamd_session"]
        assert (cookie["secure"], cookie["httpOnly"], cookie["path"]) == (True, True, "/spamd")
        assert daemon.run("console", "link").startswith(f"{url}login/link?token=")
    finally:
        kill_group(nginx)
