import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamd.errors import UserError
from spamd.policy.sender_files import ImportDefaults, format_list, parse_list
from spamd.policy.sender_patterns import create_entry, create_scope, normalize_pattern
from spamd.policy.sender_rules import SenderIndexes
from spamd.policy.sender_service import SenderService
from spamd.storage import correspondents, schema
from spamd.storage.correspondents import SentMessage
from spamd.storage.sender_index import LIST_INDEX_NAME, IndexValue, Scope
from spamd.storage.senders import SenderQuery

SITE = Scope()


@pytest.fixture
def service(config):
    with SenderService(config) as service:
        yield service


def list_patterns(service, *arguments, **query):
    return [entry.pattern for entry in service.list_entries(SenderQuery(**query), *arguments)[0]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" <Ann@Example.COM> ", "ann@example.com"),
        ("ann@XN--bcher-kva.example", "ann@bücher.example"),
        ("BÜCHER.example.", "bücher.example"),
        *((prefix + "example.com", "example.com") for prefix in ["@", "*@", "*.", "*@*.", "."]),
    ],
)
def test_pattern_is_normalized(text, expected):
    assert normalize_pattern(text) == expected


@pytest.mark.parametrize(
    "text",
    ["", "*", "com", "ann@", "a*@x.test", "*x.test", "A <a@x.test>", "a@b@x.test", "a..b", "a\0.b"],
)
def test_invalid_pattern_is_rejected(text):
    with pytest.raises(UserError, match="invalid pattern"):
        normalize_pattern(text)


@given(
    st.sampled_from(["allow", "block"]),
    st.text("aü#='+-%|", min_size=1, max_size=4),
    st.builds(create_scope, st.none() | st.text("aü ,\"#='%;", min_size=1).filter(str.strip))
    | st.just(Scope(domain="lab.test")),
    st.booleans(),
    st.sampled_from(["text", "csv"]),
)
def test_export_imports_unchanged(action, local_part, scope, is_unverified, list_format):
    entry = create_entry(action, f"{local_part}@x.test", scope, is_unverified=is_unverified)
    assert parse_list(format_list([entry], list_format), ImportDefaults()) == ([entry], [])


@pytest.mark.parametrize(
    "content",
    [
        b"# list\r\nallow a@x.test  # note\r\n\r\nBLOCK,y.test\r\n",
        b"a@x.test\nblock y.test",
        b"Senders\n\nName;Email;Action\nAnn;a@x.test;\n;;\nY; y.test ;Block\n",
        "pattern\taction\r\na@x.test\tallow\r\ny.test\tblock\r\n".encode("utf-16"),
        b"score A 5\nwelcomelist_from a@x.test\n#whitelist_from z.z\nblocklist_from *@y.test",
        b"whitelist_from\ta@x.test A@x.test\n  blacklist_from *.y.test # note\n",
    ],
)
def test_import_formats(service, content):
    assert service.import_list(content, ImportDefaults("allow")) == (2, 0, [])
    assert service.export_list(SenderQuery()) == "allow a@x.test\nblock y.test\n"
    assert service.import_list(content, ImportDefaults("allow")) == (0, 2, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("allow a@x.test\nb@x.test", "line 2: no action"),
        ("allow a@x.test\nblock A@x.test", "line 2: a@x.test is both"),
        ("whitelist_from a@x.test\nwhitelist_from b*@x.test", "line 2: invalid pattern"),
        ("whitelist_from a@x.test\nwhitelist_from_rcvd b@x.test x.test", "line 2: .* no equiv"),
        ("action,pattern,unverified\nallow,a@x.test\nallow,b@x.test,maybe", "line 3: invalid val"),
    ],
)
def test_invalid_line_imports_nothing_unless_skipped(service, content, cause):
    with pytest.raises(UserError, match=cause):
        service.import_list(content, ImportDefaults())
    assert list_patterns(service) == []
    assert len(service.import_list(content, ImportDefaults(), skip_invalid=True).skipped) == 1
    assert list_patterns(service) == ["a@x.test"]


@pytest.mark.parametrize("content", [b"", b"action,pattern\n"])
def test_empty_list_is_an_error(service, content):
    with pytest.raises(UserError, match="no entries"):
        service.import_list(content, ImportDefaults())


def test_search_paging_replacement_and_removal(service):
    service.import_list("\n".join(f"block {x:04}.test" for x in range(1200)), ImportDefaults())
    service.add_entry("allow", "a_b@bücher.test", Scope("bob"))
    service.add_entry("allow", "0001.test", SITE, is_unverified=True)
    assert service.list_entries(SenderQuery(), 0, 1).total_count == 1201
    assert list_patterns(service, 2, 2) == ["0002.test", "0003.test"]
    assert list_patterns(service, action="allow", scope=SITE) == ["0001.test"]
    for search in ["_", "BOB", "xn--bcher-kva"]:
        assert list_patterns(service, search=search) == ["a_b@bücher.test"]
    lists = SenderIndexes.read(service.config.state).lists
    assert lists.find_value("0001.test", *SITE) == IndexValue.ALLOW_UNVERIFIED
    assert all(lists.find_candidate_patterns("a", f"{x:04}.test") for x in range(1200))
    assert not service.remove_entry("0001.test", Scope("bob"))
    assert service.remove_entry("0001.TEST", SITE)
    assert SenderIndexes.read(service.config.state).lists.find_value("0001.test", *SITE) is None


def test_lost_index_is_published_again(service):
    service.add_entry("block", "x.test", SITE)
    path = service.config.state / LIST_INDEX_NAME
    original = path.read_bytes()
    for content in [b"", original[:-8], original[:-3]]:
        path.write_bytes(content)
        assert not SenderIndexes.read(service.config.state).lists.keys
        service.publish_indexes()
        assert path.read_bytes() == original


def test_correspondents_are_hashed_renewed_and_expired(service, monkeypatch):
    def record(address, age_days):
        message = SentMessage(("bob",), (address,), "", time.time() - age_days * 86400)
        assert service.record_correspondents([message]) == 1

    def list_known():
        index = SenderIndexes.read(service.config.state).correspondents
        return [x for x in "abc" if index.find_value("bob", f"{x}@x.test") is not None]

    for address, age_days in [("a", 366), ("b", 366), ("b", 2), ("c", 1), ("c", 366)]:
        record(f"{address}@x.test", age_days)
    assert list_known() == ["a", "b", "c"]
    assert "x.test" not in repr(service.store.query(schema.correspondents.select()))
    service.expire_correspondents()
    assert list_known() == ["b", "c"]
    monkeypatch.setattr(correspondents, "MAX_ROWS_PER_USER", 1)
    service.expire_correspondents()
    assert list_known() == ["c"]
