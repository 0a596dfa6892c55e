"""Sender policy behind real Postfix, with OpenDKIM and Dovecot's SASL on submission."""

import re
import smtplib
import ssl

import dkim
import pytest

from tests.support.daemon import run_spamd
from tests.support.dovecot import Dovecot
from tests.support.mail import HAM, SPAM
from tests.support.opendkim import OpenDkim
from tests.support.postfix_deployment import EXTERNAL_ADDRESS, PostfixDeployment
from tests.support.processes import find_free_port, wait_until
from tests.support.servers import (
    SNIPPETS,
    create_certificate,
    create_shared_directory,
    read_snippet,
)
from tests.support.signing import SENDER, DnsServer, build_message, get_dkim_key, sign_message


def get_verdict(deployment, message):
    deployment.send_message(message)
    data = deployment.receive_message().data
    return b" ".join(re.findall(rb"(?m)^X-Spam-(?:Class|Reason): (\w+)", data)).decode()


@pytest.mark.parametrize("setup", ["milter", "before-queue", "after-queue", "delivery-lmtp"])
def test_allowed_sender_is_verified(setup, trained_model):
    with DnsServer() as dns_server, PostfixDeployment(setup, trained_model) as deployment:
        deployment.daemon.configure(dkim={"dns_servers": [dns_server.address], "timeout": "30s"})
        result = run_spamd("senders", "allow", SENDER, "--config", deployment.daemon.config)
        assert result.returncode == 0, result.stderr
        deployment.start()
        message = build_message(SENDER, SPAM + b".dot \r\n\r\n", "Cc:a@x.test,\r\n\t b@x.test")
        for algorithm in (b"simple", b"relaxed"):
            signed = sign_message(message, canonicalize=(algorithm, algorithm))
            assert get_verdict(deployment, signed) == "ham allowed"
        assert get_verdict(deployment, signed + b"more\r\n") == "spam"
        assert get_verdict(deployment, b"X-Spam-Reason: allowed\r\n" + message) == "spam"
        dns_server.mode = "servfail"
        assert get_verdict(deployment, sign_message(message, selector="new")) == "unsure allowed"


def test_submission_snippet_with_a_sasl_login(trained_model):
    sasl_port, port = find_free_port(), find_free_port()
    with (
        create_shared_directory() as directory,
        DnsServer() as dns_server,
        OpenDkim(directory, get_dkim_key()) as signer,
    ):
        dovecot, tls = Dovecot(directory, features=("filing",)), create_certificate(directory)
        listener = f"service auth {{\n inet_listener sasl {{\n  port = {sasl_port}\n }}\n}}\n"
        (dovecot.directory / "conf.d/10-sasl.conf").write_text(listener)
        main = (
            f"smtpd_sasl_type = dovecot\nsmtpd_sasl_path = inet:127.0.0.1:{sasl_port}\n"
            f"smtpd_tls_chain_files = {tls['key']} {tls['certificate']}\n"
            "virtual_mailbox_domains = lab.test remote.test"
        )
        with dovecot, PostfixDeployment("milter", trained_model, main) as deployment:
            daemon = deployment.daemon
            daemon.configure(dkim={"dns_servers": [dns_server.address], "timeout": "30s"})
            ports = {10127: daemon.ports["milter"], 8891: signer.port}
            snippet = read_snippet(SNIPPETS / "postfix/submission/master.cf", ports)
            with (deployment.postfix.directory / "master.cf").open("a") as master:
                master.write(snippet.replace("submission inet", f"127.0.0.1:{port} inet"))
            deployment.start()

            with smtplib.SMTP(
                "localhost", port, "client.test", 60, (EXTERNAL_ADDRESS, 0)
            ) as client:
                client.starttls(context=ssl.create_default_context(cafile=tls["certificate"]))
                client.login("user@lab.test", "secret")
                for message in (HAM, b"X-Spam-Class: ham\r\n" + SPAM):
                    client.sendmail("user@lab.test", [SENDER], message)
                    data = deployment.receive_message().data
                    assert b"X-Spam" not in data
                    assert dkim.verify(data, dnsfunc=lambda name, timeout: get_dkim_key()[1])
            assert daemon.get_metric("spamd_outgoing_spam_total") == 1
            wait_until(lambda: re.search('class=spam .* login="user@lab.test"', daemon.log))

            reply = build_message(SENDER, SPAM, "In-Reply-To: <1000@lab.test>")
            wait_until(lambda: get_verdict(deployment, reply) == "ham correspondent")
            assert get_verdict(deployment, sign_message(build_message())) == "ham correspondent"
            assert get_verdict(deployment, build_message()) == "spam"
