"""`spamd check` against Postfix configurations, read with the real postconf."""

import os
import pwd

import pytest

from spamd.config.schema import Config, ListenerConfig
from spamd.config.values import Address, Destination
from spamd.daemon.postfix_check import PostconfError, find_reinjection_services
from tests.support.requirements import require_program, require_root
from tests.support.servers import create_shared_directory

SIGNER = "inet:127.0.0.1:8891"
MAIN = f"smtpd_milters = {SIGNER}"
SERVICE = "127.0.0.1:10126 inet n - n - - smtpd"


@pytest.fixture
def config_directory(monkeypatch):
    require_program("postconf")
    with create_shared_directory() as directory:
        monkeypatch.setenv("MAIL_CONFIG", str(directory))
        yield directory


def write_config(directory, main, master):
    for name, text in [("main.cf", f"myhostname = mx.lab.test\n{main}"), ("master.cf", master)]:
        (directory / name).write_text(f"{text}\n")
        os.utime(directory / name, (0, 0))  # postconf sleeps while the mtime is recent


def list_unsafe_milters(next_hop="smtp://127.0.0.1:10126"):
    config = Config(next_hop=Destination(next_hop), milter=ListenerConfig((Address("10127"),)))
    return [service.unsafe_milters for service in find_reinjection_services(config)]


@pytest.mark.parametrize(
    ("main", "options", "expected"),
    [
        ("", "", []),
        (MAIN, "", [SIGNER]),
        (MAIN, "-o smtpd_milters=", []),
        (MAIN, "-o receive_override_options=no_address_mappings,no_milters", []),
        (MAIN, "-o { receive_override_options = no_address_mappings NO_MILTERS }", []),
        (MAIN, "-o receive_override_options=no_milters -o receive_override_options=", [SIGNER]),
        (f"{MAIN}\nreceive_override_options = no_milters", "", []),
        (
            f"{MAIN}\nreceive_override_options = no_milters",
            "-o receive_override_options=",
            [SIGNER],
        ),
        (f"{MAIN}\nskip = no_milters", "-o receive_override_options=$skip", []),
        ("", f"-o smtpd_milters={SIGNER}", [SIGNER]),
        (f"dkim = {SIGNER}", "-o smtpd_milters=${dkim}", [SIGNER]),
        (f"dkim = {SIGNER}\nsmtpd_milters = $dkim", "", [SIGNER]),
        (f"dkim = {SIGNER}\nsmtpd_milters = $dkim", "-o dkim=", []),
        ("smtpd_milters = $undefined", "", []),
        (f"non_smtpd_milters = {SIGNER}", "", []),
        (
            f"smtpd_milters = {{ {SIGNER}, default_action=accept }},\n unix:a",
            "",
            [SIGNER, "unix:a"],
        ),
        ("smtpd_milters = inet:127.0.0.1:10127", "", []),
        (f"{MAIN}, inet:localhost:10127", "", [SIGNER]),
        (f"smtpd_milter_maps = static:{SIGNER}", "", ["those in smtpd_milter_maps"]),
        (f"{MAIN} $spamd_verify_milters\nspamd_verify_milters = unix:v", "", [SIGNER]),
    ],
)
def test_effective_milters(config_directory, main, options, expected):
    write_config(config_directory, main, f"smtp inet n - n - - smtpd\n{SERVICE} {options}")
    assert list_unsafe_milters() == [expected]


@pytest.mark.parametrize(
    ("master", "next_hop", "is_match"),
    [
        (SERVICE, "smtp+tls://localhost:10126", True),
        (SERVICE, "smtp://127.0.0.1:10026", False),
        (SERVICE, "smtp://127.0.0.2:10126", False),
        (SERVICE, "lmtp://127.0.0.1:10126", False),
        (SERVICE, "maildir:/inbox", False),
        ("localhost:10126 inet n - n - - smtpd", "smtp://127.0.0.1:10126", True),
        ("[127.0.0.1]:10126 inet n - n - - smtpd", "smtp://127.0.0.1:10126", True),
        ("0.0.0.0:10126 inet n - n - - smtpd", "smtp://127.0.0.1:10126", True),
        ("10126 inet n - n - - smtpd", "smtp://127.0.0.1:10126", True),
        ("10126 inet n - n - - smtpd", "smtp://203.0.113.1:10126", False),
        ("10126 inet n - n - 1 postscreen\nsmtpd pass - - n - - smtpd", "smtp://:10126", True),
        ("filtered unix n - n - - smtpd", "smtp:unix:/queue/public/filtered", True),
        ("filtered unix - - n - - smtpd", "smtp:unix:/queue/public/filtered", False),
    ],
)
def test_only_the_next_hop_service_is_checked(config_directory, master, next_hop, is_match):
    write_config(config_directory, f"{MAIN}\nqueue_directory = /queue", master)
    assert list_unsafe_milters(next_hop) == [[SIGNER]] * is_match


def test_nothing_is_reported_without_a_postfix_configuration(config_directory):
    assert list_unsafe_milters() == []


def test_nothing_is_reported_without_postconf(config_directory, monkeypatch):
    write_config(config_directory, MAIN, SERVICE)
    monkeypatch.setattr("shutil.which", lambda *arguments, **options: None)
    assert list_unsafe_milters() == []


def test_an_unprivileged_user_reads_the_settings_or_gets_the_cause(config_directory, monkeypatch):
    require_root("to run postconf as another user")
    write_config(config_directory, MAIN, SERVICE)
    monkeypatch.setenv("PATH", "/usr/bin")
    assert list_unsafe_milters() == [[SIGNER]]
    user_id = pwd.getpwnam("nobody").pw_uid
    os.setresuid(user_id, user_id, 0)
    try:
        assert list_unsafe_milters() == [[SIGNER]]
        os.seteuid(0)
        (config_directory / "master.cf").chmod(0o600)
        os.seteuid(user_id)
        with pytest.raises(PostconfError, match=r"master\.cf: Permission denied"):
            list_unsafe_milters()
    finally:
        os.setresuid(0, 0, 0)
