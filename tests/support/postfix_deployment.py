"""Postfix, spamd and a recording LMTP server, connected as one shipped set-up describes."""

import contextlib
import smtplib

from tests.support.daemon import Daemon, run_spamd
from tests.support.postfix import Postfix
from tests.support.processes import find_free_port, wait_until
from tests.support.servers import create_certificate, create_shared_directory
from tests.support.smtp_server import FakeSmtpServer

INTERNAL_ADDRESS = "127.0.0.1"
EXTERNAL_ADDRESS = "127.0.0.2"


class PostfixDeployment(contextlib.ExitStack):
    """`setup` is a directory in config/postfix, or "pool" for the variant in docs/scaling.md.

    Postfix can be reconfigured until start(). `main` is appended to main.cf.
    """

    def __init__(self, setup, model_file, main=""):
        super().__init__()
        directory = self.enter_context(create_shared_directory())
        self.mailbox = self.enter_context(FakeSmtpServer(lmtp=True))
        self.reinjection_port = find_free_port()
        self.reinjection_service = f"127.0.0.1:{self.reinjection_port}/inet"
        listener = {"allow": [INTERNAL_ADDRESS]}
        settings = {"smtp": listener, "lmtp": listener}
        settings["next_hop"] = f"smtp://127.0.0.1:{self.reinjection_port}"
        if setup.startswith("delivery"):
            settings["next_hop"] = self.mailbox.url
        elif setup == "pool":
            tls = create_certificate(directory)
            settings["smtp"] = listener | {"tls": tls}
            settings["next_hop"] = f"smtp+tls://localhost:{self.reinjection_port}"
            settings["next_hop_ca"] = tls["certificate"]
            main += f"\nsmtpd_tls_chain_files = {tls['key']} {tls['certificate']}"
        protocols = ["smtp", "lmtp", "milter"]
        self.daemon = Daemon(directory / "spamd", protocols, model_file=model_file, **settings)
        ports = {10124: self.daemon.ports["lmtp"], 10125: self.daemon.ports["smtp"]}
        ports |= {10126: self.reinjection_port, 10127: self.daemon.ports["milter"]}
        main = f"mynetworks = {INTERNAL_ADDRESS}\n{main}"
        # The milter set-up is installed by the documented command, in place of a snippet.
        snippet_name = {"pool": "after-queue", "milter": "none"}.get(setup, setup)
        self.postfix = Postfix(directory, snippet_name, ports, self.mailbox.port, main)
        if setup == "milter":
            self.postfix.run_documented_commands("postfix.md", '"smtpd_milters=')
        elif setup == "pool":
            replacements = [
                ("192.0.2.8/29", INTERNAL_ADDRESS),
                ("192.0.2.1", INTERNAL_ADDRESS),
                ("filters.example.net", "localhost"),
                ("/etc/postfix/filters-ca.pem", tls["certificate"]),
            ]
            self.postfix.run_documented_commands("scaling.md", "content_filter", replacements)

    def start(self):
        self.enter_context(self.daemon)
        self.enter_context(self.postfix)

    def send_message(self, message, source_address=EXTERNAL_ADDRESS, port=None):
        port = port or self.postfix.port
        with smtplib.SMTP("127.0.0.1", port, "client.test", 60, (source_address, 0)) as client:
            client.sendmail("someone@lab.test", ["user@lab.test"], message)

    def receive_message(self):
        """Wait for the next delivery, and remove it from `mailbox`."""
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self.mailbox.messages)
        assert self.mailbox.messages, self.postfix.log[-2000:]
        return self.mailbox.messages.pop(0)

    def run_check(self):
        """Return the exit status of `spamd check`, and its lines about Postfix."""
        environment = {"MAIL_CONFIG": str(self.postfix.directory)}
        process = run_spamd("check", "--config", self.daemon.config, env=environment)
        assert not process.stderr
        lines = process.stdout.splitlines()
        return process.returncode, [line for line in lines if line.split()[1] == "postfix"]
