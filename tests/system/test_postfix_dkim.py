"""Every shipped set-up with real OpenDKIM: which mail is signed, and which is verified."""

import re
import subprocess

import dkim
import pytest

from tests.support.mail import HAM
from tests.support.opendkim import OpenDkim, generate_dkim_key
from tests.support.postfix_deployment import INTERNAL_ADDRESS, PostfixDeployment
from tests.support.requirements import require_program
from tests.support.servers import create_shared_directory

SETUPS = ["milter", "before-queue", "after-queue", "delivery-lmtp", "delivery-smtp", "pool"]


@pytest.fixture(scope="module")
def dkim_key():
    return generate_dkim_key()


@pytest.fixture(scope="module")
def signer_settings(dkim_key):
    with create_shared_directory() as directory, OpenDkim(directory, dkim_key) as signer:
        yield f"smtpd_milters = {signer.address}\nnon_smtpd_milters = $smtpd_milters"


def assert_signed_once(message, dkim_key):
    assert message.count(b"DKIM-Signature:") == 1
    assert b"d=lab.test" in message
    assert dkim.verify(message, dnsfunc=lambda name, timeout: dkim_key[1])


def assert_forgery_is_unsigned(deployment):
    deployment.send_message(HAM)  # its From header is in lab.test
    message = deployment.receive_message().data
    assert b"X-Spam-Class: ham" in message
    assert b"DKIM-Signature" not in message


def is_inbound_signature_verified(deployment, dkim_key):
    message = HAM.replace(b"someone@lab.test", b"someone@remote.test")
    deployment.send_message(dkim.sign(message, b"s", b"remote.test", dkim_key[0]) + message)
    return b"dkim=pass" in deployment.receive_message().data


@pytest.mark.parametrize("setup", SETUPS)
def test_only_local_mail_is_signed(setup, trained_model, signer_settings, dkim_key):
    with PostfixDeployment(setup, trained_model, signer_settings) as deployment:
        deployment.start()
        postfix = deployment.postfix
        assert_forgery_is_unsigned(deployment)

        deployment.send_message(HAM, INTERNAL_ADDRESS, postfix.submission_port)
        assert_signed_once(deployment.receive_message().data, dkim_key)
        command = [require_program("sendmail"), "-C", postfix.directory, "user@lab.test"]
        subprocess.run(command, input=HAM.replace(b"\r", b""), check=True)
        assert_signed_once(deployment.receive_message().data, dkim_key)

        # docs/postfix.md: before the queue, milters do not see the content of mail on port 25.
        has_milters = setup != "before-queue"
        assert is_inbound_signature_verified(deployment, dkim_key) == has_milters
        deployment.send_message(HAM, INTERNAL_ADDRESS)
        assert deployment.receive_message().data.count(b"DKIM-Signature:") == has_milters
        assert all(line.startswith("ok") for line in deployment.run_check()[1])


def test_documented_submission_commands_keep_signing(trained_model, signer_settings, dkim_key):
    with PostfixDeployment("milter", trained_model, signer_settings) as deployment:
        deployment.postfix.run_documented_commands("postfix.md", "outbound_milters")
        deployment.start()
        deployment.send_message(HAM, INTERNAL_ADDRESS, deployment.postfix.submission_port)
        message = deployment.receive_message().data
        assert_signed_once(message, dkim_key)
        assert b"X-Spam-Class" not in message
        assert_forgery_is_unsigned(deployment)


def test_documented_verifier_never_signs(trained_model, signer_settings, dkim_key, tmp_path):
    with (
        OpenDkim(tmp_path, dkim_key, mode="v") as verifier,
        PostfixDeployment("before-queue", trained_model, signer_settings) as deployment,
    ):
        replacements = [("inet:127.0.0.1:8892", verifier.address)]
        deployment.postfix.run_documented_commands("postfix.md", "spamd_verify", replacements)
        deployment.start()
        assert is_inbound_signature_verified(deployment, dkim_key)
        assert_forgery_is_unsigned(deployment)
        status, [line] = deployment.run_check()
        assert (status, line.split()[0]) == (0, "ok")


def test_check_reports_a_signing_service_and_its_hint_repairs_it(
    trained_model, signer_settings, dkim_key
):
    def create_unsafe_deployment():
        deployment = PostfixDeployment("before-queue", trained_model, signer_settings)
        override = "receive_override_options=no_unknown_recipient_checks"
        deployment.postfix.run("postconf", "-P", f"{deployment.reinjection_service}/{override}")
        return deployment

    with create_unsafe_deployment() as deployment:
        deployment.start()
        deployment.send_message(HAM)
        assert_signed_once(deployment.receive_message().data, dkim_key)
        status, [line] = deployment.run_check()
        assert (status, line.split()[0]) == (1, "error")

    with create_unsafe_deployment() as deployment:
        [line] = deployment.run_check()[1]
        deployment.postfix.run("postconf", "-P", re.search("`postconf -P '(.*?)'`", line)[1])
        deployment.start()
        assert_forgery_is_unsigned(deployment)
        assert deployment.run_check()[0] == 0


def test_an_empty_milter_list_does_not_fall_back_to_non_smtpd_milters(
    trained_model, signer_settings
):
    """`spamd check` relies on this Postfix behaviour when it ignores non_smtpd_milters."""
    with PostfixDeployment("before-queue", trained_model, signer_settings) as deployment:
        for override in ("receive_override_options=", "smtpd_milters="):
            deployment.postfix.run("postconf", "-P", f"{deployment.reinjection_service}/{override}")
        deployment.start()
        assert_forgery_is_unsigned(deployment)
        assert deployment.run_check()[0] == 0
