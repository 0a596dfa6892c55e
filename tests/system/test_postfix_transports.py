"""The `spamd` transports do not inherit main.cf's settings for outbound mail."""

import re

import pytest

from tests.support.postfix_deployment import PostfixDeployment
from tests.support.processes import wait_until
from tests.support.smtp_server import FakeSmtpServer

OUTBOUND_SETTINGS = """
smtp_tls_security_level = encrypt
smtp_tls_wrappermode = yes
smtp_tls_policy_maps = static:fingerprint
smtp_enforce_tls = yes
smtp_sasl_auth_enable = yes
smtp_bind_address = 192.0.2.1
smtp_bind_address_enforce = yes
smtp_generic_maps = static:rewritten@lab.test
smtp_header_checks = static:IGNORE
smtp_mime_header_checks = static:IGNORE
smtp_nested_header_checks = static:IGNORE
smtp_body_checks = static:IGNORE
smtp_line_length_limit = 100
smtp_reply_filter = static:{554 5.0.0 rewritten reply}
smtp_discard_ehlo_keywords = xforward
smtp_discard_ehlo_keyword_address_maps = static:xforward
smtp_always_send_ehlo = no
smtp_never_send_ehlo = yes
smtp_delivery_status_filter = static:{5.0.0 rewritten status}
"""
MESSAGE = (
    b"From: someone@lab.test\r\nSubject: meeting agenda\r\nMIME-Version: 1.0\r\n"
    b"Content-Type: message/rfc822\r\n\r\nSubject: nested\r\n\r\n" + b"minutes " * 200 + b"\r\n"
)


@pytest.mark.parametrize("setup", ["after-queue", "delivery-smtp", "delivery-lmtp", "pool"])
def test_outbound_settings_do_not_affect_inbound_mail(setup, trained_model):
    is_lmtp = setup == "delivery-lmtp"
    with FakeSmtpServer(lmtp=is_lmtp) as fallback_relay:
        main = f"{OUTBOUND_SETTINGS}smtp_fallback_relay = [127.0.0.1]:{fallback_relay.port}"
        if is_lmtp:
            main = main.replace("smtp_", "lmtp_").replace("discard_ehlo", "discard_lhlo")
        with PostfixDeployment(setup, trained_model, main) as deployment:
            deployment.start()
            deployment.send_message(MESSAGE)
            received = deployment.receive_message()
            assert received.data.endswith(MESSAGE)
            assert b"X-Spam-Class:" in received.data
            assert received.recipients == [b"user@lab.test"]
            assert any(b"FROM:<someone@lab.test>" in line for line in received.envelope)
            # The queue ID arrives by XFORWARD, which requires an unfiltered EHLO reply.
            wait_until(lambda: re.search(r'queue_id="[0-9A-F]+"', deployment.daemon.log))

            deployment.daemon.stop()
            deployment.send_message(MESSAGE)
            wait_until(lambda: "status=deferred" in deployment.postfix.log)
            assert not fallback_relay.connections
