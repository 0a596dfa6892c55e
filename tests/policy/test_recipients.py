"""From recipients to users, through an alias file."""

import contextlib
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamd.errors import UserError
from spamd.policy import recipients
from spamd.policy.aliases import parse_aliases, read_aliases
from spamd.policy.recipients import ANONYMOUS, RecipientMap

ALIASES = """\
# The site's aliases
virtual.test          anything
info@lab.test         ann@lab.test
info@lab.test         duplicate@lab.test
team@lab.test         info@lab.test,
  # between continuation lines
\tbob@lab.test cat@lab.test  # trailing
ann+lists@lab.test    bob@lab.test
tagged@lab.test       ann@lab.test
dan@lab.test          dan@lab.test, ann@lab.test
root                  Ann Smith <ann@lab.test>, bob@lab.test (Bob, Jr)
"a b"@lab.test        "c, d"@lab.test
@old.test             @lab.test
@virtual.test         cat@lab.test
own@virtual.test      own@virtual.test
loop1@lab.test        loop2@lab.test
loop2@lab.test        loop1@lab.test
"""


def find_first_names(recipient, **options):
    users = RecipientMap(parse_aliases(ALIASES), ["lab.test"]).find_users(recipient, **options)
    return sorted(user[0].removesuffix("@lab.test") for user in users if user)


@pytest.mark.parametrize(
    "recipient",
    [
        *("ann@lab.test", "ANN+x+y@Lab.Test", '"ann"@lab.test', '"a\\nn+x"@lab.test'),
        *("@a.test,@b.test:ann@lab.test", "ann@lab.test.", " <ann@lab.test>", "Ann"),
    ],
)
def test_spellings_of_an_address_are_one_user(recipient):
    assert RecipientMap({}, ["LAB.test."]).find_users(recipient) == [("ann@lab.test", "ann")]


@pytest.mark.parametrize("domain", ["straße.test", "XN--strae-oqa.test", "Straße.test."])
def test_both_forms_of_an_internationalized_domain_are_names(domain):
    assert RecipientMap({}, [domain]).find_users("ann@xn--strae-oqa.test") == [
        ("ann@straße.test", "ann@xn--strae-oqa.test", "ann")
    ]


@pytest.mark.parametrize(
    ("recipient", "expected"),
    [
        ("INFO+x@lab.test", ["ann"]),
        ("team@lab.test", ["ann", "bob", "cat"]),
        ("ann+lists@lab.test", ["bob"]),
        ("tagged+lists@lab.test", ["bob"]),
        ("dan+x@lab.test", ["ann", "dan"]),
        ("root@lab.test", ["ann", "bob"]),
        ("root@other.test", ["root@other.test"]),
        ('"A B"@lab.test', ["c, d"]),
        ("info@old.test", ["ann"]),
        ("root@virtual.test", ["cat"]),
        ("own@virtual.test", ["own@virtual.test"]),
        ("loop1@lab.test", []),
        ('"ann@other.test"@lab.test', ["ann@other.test"]),
    ],
)
def test_lookup_order_and_recursion(recipient, expected):
    assert find_first_names(recipient) == expected


def test_alias_that_includes_itself_is_final_once_expanded():
    assert find_first_names("dan+x@lab.test", is_expanded=True) == ["dan"]
    assert find_first_names("info@lab.test", is_expanded=True) == ["ann"]


@pytest.mark.parametrize(
    ("host_name", "domains", "expected"),
    [
        ("MX.lab.test", None, {"mx.lab.test", "lab.test", "localhost", "virtual.test"}),
        ("lab.test", None, {"lab.test", "localhost", "virtual.test"}),
        ("mx.lab.test", ["other.test"], {"other.test"}),
    ],
)
def test_local_part_is_a_name_only_in_own_domains(monkeypatch, host_name, domains, expected):
    monkeypatch.setattr("socket.gethostname", lambda: host_name)
    recipient_map = RecipientMap(parse_aliases(ALIASES), domains)
    candidates = ["mx.lab.test", "lab.test", "test", "localhost", "virtual.test", "other.test"]
    local = {name for name in candidates if "own" in recipient_map.find_users(f"own@{name}")[0]}
    assert local == expected


def test_expansion_is_bounded():
    size = recipients.MAX_EXPANSION_SIZE
    chain = "".join(f"{index}@x {index + 1}@x\n" for index in range(size))
    recipient_map = RecipientMap(parse_aliases(chain + "a@x a+more@x\n"), [])
    assert recipient_map.find_users("1@x") == [(f"{size}@x",)]
    assert recipient_map.find_users("0@x") == recipient_map.find_users("a@x") == [ANONYMOUS]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"a@x", "expected a pattern"),
        (b"a@x,b@x", "expected a pattern"),
        (b"root: ann", "not aliases"),
        (b"/^a@/ b@x", "regexp"),
        (b'a@x "b@x', "not closed"),
        (b"a@x ,", "empty"),
        (b"a@x b@x, @y", "only the first"),
        (b"j\xf6rg@x b@x", "UTF-8"),
    ],
)
def test_errors_name_the_line(tmp_path, line, cause):
    (tmp_path / "virtual").write_bytes(b"\xef\xbb\xbf# J\xf6rg\r\nb@x c@x\r\n" + line)
    with pytest.raises(UserError, match=f"virtual: line 3: .*{cause}"):
        read_aliases(tmp_path / "virtual")


def test_missing_file_and_pipe_are_errors(tmp_path):
    with pytest.raises(UserError, match="No such file"):
        read_aliases(tmp_path / "virtual")
    os.mkfifo(tmp_path / "virtual")
    with pytest.raises(UserError, match="not a regular file"):
        read_aliases(tmp_path / "virtual")


TEXT = st.lists(st.sampled_from([*'ab@+.,:"\\<>()# \n\udcffß', "xn--", "a@b "])).map("".join)


@given(TEXT, TEXT)
def test_any_file_and_recipient_give_users_who_are_not_the_administrator(text, recipient):
    aliases = {}
    with contextlib.suppress(ValueError):
        aliases = parse_aliases(text)
    users = RecipientMap(aliases, ["b"]).find_users(recipient)
    assert users
    assert all(map(all, users))
