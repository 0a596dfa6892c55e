import re

import pytest

from spamd.config import load
from spamd.config.load import ConfigSource
from spamd.config.schema import Config
from spamd.errors import UserError
from tests.support.servers import ROOT, SNIPPETS

CANONICAL_CONFIG = """\
smtp: 127.0.0.1:2525
http:
  listen: [127.0.0.1:8080, unix:api]
  allow: [192.0.2.0/24, "2001:db8::/32"]
next_hop: lmtp:unix:/run/lmtp
log_format: json
actions: {flag: true, reject: {spam: 0.99}}
limits: {message_size: 1048576}
timeouts: {data: 90}
"""


@pytest.fixture
def load_config(tmp_path):
    def load_config(text, encoding="utf-8", **flags):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return ConfigSource(tmp_path / "config.yaml", flags).load()

    return load_config


def test_user_domains_are_validated(load_config):
    assert load_config("users:\n  domains: a.test, b.test").users.domains == ("a.test", "b.test")
    for domains in ("a.test b.test", "'@a.test'", "$mydomain"):
        with pytest.raises(UserError, match=r"users: invalid value .* in domains"):
            load_config(f"users:\n  domains: {domains}")


def test_values_are_parsed(load_config, tmp_path):
    config = load_config(CANONICAL_CONFIG)
    assert list(map(str, config.http.listen)) == ["127.0.0.1:8080", f"unix:{tmp_path}/api"]
    assert str(config.next_hop.address.path) == "/run/lmtp"
    assert (config.limits.message_size, config.timeouts.data) == (2**20, 90)
    assert (config.actions.flag, config.actions.reject) == (True, {"spam": 0.99})
    assert list(config.listeners) == ["smtp", "http"]


@pytest.mark.parametrize(
    ("canonical", "variant"),
    [
        ("\n", "  \r\n\r\n"),
        ("smtp:", "\ufeff# A title\n---\nSMTP:"),
        ("127.0.0.1:2525", "2525"),
        ("127.0.0.1:2525", "{listen: ':2525'}"),
        ("next_hop: lmtp", "Next-Hop: LMTP"),
        ("json", "JSON"),
        ("true", "Yes"),
        ("spam:", "Spam:"),
        ("1048576", "1 MB"),
        ("1048576", "1024\xa0k"),
        ("90", "1.5m"),
        ('[192.0.2.0/24, "2001:db8::/32"]', "192.0.2.0/24, [2001:db8::]/32"),
        ("log_format", "lmtp:\nmodel:\nlog_format"),
    ],
)
def test_syntax_variants_load_the_same_config(load_config, canonical, variant):
    assert load_config(CANONICAL_CONFIG.replace(canonical, variant)) == load_config(
        CANONICAL_CONFIG
    )


def test_utf16_and_an_empty_file(load_config):
    assert load_config(CANONICAL_CONFIG, "utf-16") == load_config(CANONICAL_CONFIG)
    assert load_config("# nothing yet\n") == Config()


def test_flag_overrides_only_the_listen_address(load_config):
    config = load_config(CANONICAL_CONFIG, http="9090")
    assert list(map(str, config.http.listen)) == ["127.0.0.1:9090"]
    assert config.http.allow == load_config(CANONICAL_CONFIG).http.allow


def test_config_encoding_round_trips(load_config):
    assert load.decode_config(load.encode_config(load_config(CANONICAL_CONFIG))) == load_config(
        CANONICAL_CONFIG
    )


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("nexthop: x", 'nexthop: unknown key; did you mean "next_hop"?'),
        ("limits: {zzz: 1}", "limits.zzz: unknown key; valid keys are message_size, "),
        ("next_hop: 127.0.0.1:10027", "has no scheme; write smtp://127.0.0.1:10027"),
        ("next_hop: smtp://mx", 'next_hop: "mx" is not HOST:PORT'),
        ("smtp: /run/smtp", "write it as in unix:/run/smtp"),
        ("smtp: 70000", 'smtp.listen: "70000" is not HOST:PORT'),
        ("smtp: {allow: 10.0.0.0/8}", 'smtp: "listen" is missing'),
        ("smtp: {listen: 25, allow: 10.0.0.1/8}", "smtp.allow: 10.0.0.1/8 has host bits set"),
        ("workers: many", "workers: invalid value 'many': expected an integer"),
        ("log_format: xml", "log_format: invalid value 'xml': expected text or json"),
        ("limits: {message_size: 0}", 'limits.message_size: "0" is not a size above zero'),
        ("actions: {reject: {spam: 99}}", "expected a number <= 1"),
        ("actions: {reject: spam}", 'expected "name: value" pairs'),
        ("workers: 1\nworkers: 2", 'line 2: "workers" is set twice'),
        ("limits:\n\trecipients: 1", "use spaces, not tabs"),
        ("workers:\xa01\nsmtp: 25", "has no-break spaces"),
        ("smtp = 2525", 'expected settings such as "smtp: ..."'),
        ("? [a]\n: b", "line 1"),
    ],
)
def test_error_names_the_file_and_key_with_a_hint(load_config, text, expected_error):
    with pytest.raises(UserError, match=r"config\.yaml: ") as error:
        load_config(text)
    assert expected_error in str(error.value)


def test_the_example_loads_with_and_without_its_commented_lines(load_config):
    example = (SNIPPETS / "config.yaml").read_text()
    assert load_config(re.sub(r"(?m)^( *)#(?=\w)", r"\1", example)).actions.reject
    config_addresses = {
        str(address).removeprefix("unix:")
        for listener in load_config(example).listeners.values()
        for address in listener.listen
    }
    unit_addresses = re.findall(
        "(?m)^ListenStream=(.*)", (ROOT / "systemd/spamd-filter.socket").read_text()
    )
    assert set(unit_addresses) < config_addresses
