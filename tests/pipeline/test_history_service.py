"""The history's service, on both databases."""

import random
import time
from pathlib import Path

import msgspec
import pytest

from spamd.config.learning import LearningSettings
from spamd.config.schema import Users
from spamd.errors import UserError
from spamd.message.document import Document
from spamd.pipeline.history_service import HistoryService, MissingTextError, UnknownRowError
from spamd.sources.item import SourceItem
from spamd.storage.errors import DailyLimitError, InvalidClassError
from spamd.storage.history import retention, schema
from spamd.storage.history.database import HistoryDatabase
from spamd.storage.history.search import HistoryFilter
from spamd.storage.labels import read_labels
from spamd.storage.selection import Selection
from tests.support import mail
from tests.support.history import DAY, build_mail, build_record, configure_history, write_records


def search(config, **criteria):
    with HistoryService(config) as service:
        return service.search_rows(HistoryFilter(**criteria), limit=10_000).rows


def list_labels(site):
    return [(x.user_name, x.class_name) for x in read_labels(site.store, Selection())]


def read_stored_bytes(config):
    """Return all that a reader of the file, or of the tables, can find."""
    if not config.store:
        return b"".join(path.read_bytes() for path in config.state.glob("history.db*"))
    history = HistoryDatabase(config)
    tables = [history.query(table.select()) for table in schema.metadata.sorted_tables]
    history.close()
    return repr([tuple(row) for table in tables for row in table]).encode()


def test_missing_history_reads_as_empty_and_creates_nothing(config):
    with HistoryService(config) as service:
        assert service.search_rows(HistoryFilter(sender="a@b")) == ([], None)
        assert service.count_corrections(0) == {}
        assert service.count_outgoing_spam(0) == list(service.list_unsure()) == []
        with pytest.raises(UnknownRowError):
            service.get_message("0" * 16)
        with pytest.raises(UserError, match="16 hexadecimal digits"):
            service.get_message("f" * 16)
    assert not config.state.exists()


def test_row_has_every_field(config):
    content = build_mail("=?utf-8?q?Gr=C3=BC=C3=9Fe?=\r\n again", message_id="<1@x>")
    record = build_record(content, ["Bob+x@Lab.test"], login="Ann", queue_id="4F2A", verdict="spam")
    write_records(config, record)
    [row] = search(config, subject="GRÜSSE")
    assert row.time == pytest.approx(record.time, abs=0.002, rel=0)
    fields = row.to_json()
    del fields["id"], fields["time"], fields["host"]
    assert fields == {
        "door": "milter",
        "recipient": "Bob+x@Lab.test",
        "sender": "bounce@example.org",
        "from": "Ann <ann@example.org>",
        "subject": "Grüße again",
        "message_id": "<1@x>",
        "queue_id": "4F2A",
        "login": "ann",
        "size": 100,
        "class": "spam",
        "probability": 1,
        "reason": "model",
        "model": "0",
        "result": "accepted",
        "has_text": True,
        "corrections": [],
    }


def test_random_searches_page_through_the_same_rows_as_a_plain_filter(config):
    rng, now = random.Random(1), time.time()
    people = ["a@one.test", "b@one.test", "c@two.test", "d_@two.test"]
    records = [
        build_record(
            build_mail(rng.choice(["50% off", "Lunch", "off_line"]), f"<{rng.choice(people)}>"),
            rng.sample(people, rng.randint(1, 3)),
            age=rng.uniform(0, 29 * DAY),
            verdict=rng.choice(["ham", "spam"]),
            reason=rng.choice(["model", "blocked"]),
            sender=rng.choice([*people, ""]),
            login=rng.choice(["", "a", "b"]),
            queue_id=f"Q{rng.randrange(5)}",
        )
        for _ in range(120)
    ]
    write_records(config, *records)
    all_rows = search(config)
    assert len(all_rows) == sum(len(record.recipients) for record in records)
    assert [row.time for row in all_rows] == sorted((row.time for row in all_rows), reverse=True)
    predicates = {
        "recipient": ([*people, "@two.test"], lambda row, x: row.recipient.endswith(x)),
        "sender": (
            [*people, "@one.test", "<>"],
            lambda row, x: (row.sender or "<>").endswith(x) or row.from_address.endswith(x),
        ),
        "subject": (["%", "_", "OFF", "none"], lambda row, x: x.lower() in row.subject.lower()),
        "queue_id": (["Q1", "Q9"], lambda row, x: row.queue_id == x),
        "class_name": (["spam"], lambda row, x: row.verdict == x),
        "reason": (["blocked"], lambda row, x: row.reason == x),
        "login": (["a"], lambda row, x: row.login == x),
        "since": ([now - DAY, now - 20 * DAY, -1e12], lambda row, x: row.time >= x),
        "until": ([now - 9 * DAY, 1e12], lambda row, x: row.time < x),
    }
    with HistoryService(config) as service:
        for _ in range(60):
            names = rng.sample(list(predicates), rng.randint(1, 3))
            criteria = {name: rng.choice(predicates[name][0]) for name in names}
            expected = [
                row
                for row in all_rows
                if all(predicates[k][1](row, x) for k, x in criteria.items())
            ]
            found, before = [], None
            while True:
                rows, before = service.search_rows(
                    HistoryFilter(**criteria), before=before, limit=17
                )
                found += rows
                if not before:
                    break
            assert found == expected, criteria


def test_unstorable_characters_are_escaped(config):
    legacy = b"From: <a\0@b>\nSubject: caf\xe9 \0 =?utf-8?b?AA==?=\n\nText"
    write_records(config, build_record(legacy), build_record(build_mail("x" * 5000), age=5))
    assert [row.subject for row in search(config)] == ["café \\0 \\0", "x" * 300]
    assert search(config, recipient="\0\udcff", subject="\0") == []


@pytest.mark.parametrize("container", ["mixed", "alternative"])
def test_attachments_are_not_stored(config, container):
    content = (
        f"Subject: Report\nContent-Type: multipart/{container}; boundary=b\n\n--b\n\nSee it\n--b\n"
        "CONTENT-TYPE:\n application/pdf\n\nATTACHMENTBYTES\n--b--\n"
    ).encode()
    write_records(config, build_record(content))
    with HistoryService(config) as service:
        assert service.get_document(search(config)[0].id) == Document.parse(content)
    assert b"ATTACHMENTBYTES" not in read_stored_bytes(config)


def test_expired_text_and_rows_are_hidden_and_then_gone(config, monkeypatch):
    monkeypatch.setattr(retention, "_ROWS_PER_STEP", 2)
    records = [
        build_record(build_mail(f"subject{days}d", body=f"body{days}d"), age=days * DAY + index)
        for days in (1, 4, 31)
        for index in range(5)
    ]
    write_records(configure_history(config, keep_days=40, keep_text_days=40), *records)
    assert b"body31d" in read_stored_bytes(config)
    for _ in range(2):
        assert [row.has_text for row in search(config)] == [True] * 5 + [False] * 5
        with HistoryService(config) as service, pytest.raises(MissingTextError):
            service.explain_row(search(config)[-1].id)
        write_records(config)
    stored = read_stored_bytes(config)
    words = [b"body1d", b"subject4d", b"body4d", b"subject31d", b"body31d"]
    assert [word for word in words if word in stored] == words[:2]
    write_records(configure_history(config, keep_days=0))
    assert b"example.org" not in read_stored_bytes(config)


def test_size_cap_deletes_the_oldest_text_and_then_the_oldest_rows(config):
    content = build_mail(body="x" * 100_000)
    records = [build_record(content, age=100 * index + 1) for index in range(20)]
    write_records(configure_history(config, max_size_mb=1), *records)
    rows = search(config)
    assert [row.has_text for row in rows] == [True] * 10 + [False] * 10
    write_records(configure_history(config, max_size_mb=0.004))
    remaining = search(config)
    assert 5 < len(remaining) < 15
    assert remaining == [row._replace(has_text=False) for row in rows[: len(remaining)]]


def test_move_shows_on_the_row_of_its_user_alone(config, site):
    content = build_mail()
    other = build_record(build_mail(message_id="<other@x>"), age=50)
    write_records(config, build_record(content, ["bob+x@lab.test", "eve@lab.test"]), other)
    delivered = SourceItem("-", b"Received: by mx\nDKIM-Signature: v=1\n" + content)
    site.correct("spam", delivered, user="bob@lab.test")
    assert [row.corrected_class for row in search(config)] == [None, "spam", None]
    with HistoryService(config) as service:
        assert service.count_corrections(0) == {("ham", "spam"): 1}
        assert service.count_corrections(time.time() + 20) == {}
        # The delivered copy has another digest, and still its label is replaced.
        service.learn_rows([search(config)[1].id], "ham", source="console", for_recipient=True)
    assert list_labels(site) == [("bob@lab.test", "ham")]
    site.undo(delivered, user="bob@lab.test")
    assert [row.corrected_class for row in search(config)] == [None] * 3


def test_row_shows_its_recipients_correction_over_a_later_one_for_everyone(config):
    write_records(config, build_record(mail.SPAM, ["bob@lab.test", "eve@lab.test"]))
    _, bob = search(config)
    with HistoryService(config) as service:
        service.learn_rows([bob.id], "spam", source="console", for_recipient=True)
        service.learn_rows([bob.id], "ham", source="console")
    assert [row.corrected_class for row in search(config)] == ["ham", "spam"]


def test_learning_a_row_is_learning_its_file_and_can_be_undone(config, site):
    write_records(config, build_record(mail.SPAM, ["bob@lab.test", "eve@lab.test"]))
    eve, bob = search(config)
    with HistoryService(config) as service:
        assert service.get_message(eve.id) == (eve, [bob, eve])
        first = service.learn_rows([bob.id, eve.id], "spam", source="console")
        assert site.correct("spam", SourceItem("-", mail.SPAM)).known == 1
        personal = service.learn_rows([bob.id], "ham", source="console", for_recipient=True)
        assert [row.corrected_class for row in search(config)] == ["spam", "ham"]
        second = service.learn_rows([bob.id], "ham", source="console")
        service.undo_learning(second.undo_entries, source="console")
        assert list_labels(site) == [("bob@lab.test", "ham"), ("", "spam")]
        service.undo_learning(first.undo_entries * 2, source="console")
        assert list_labels(site) == [("bob@lab.test", "ham")]
        service.undo_learning(personal.undo_entries, source="console")
    assert list_labels(site) == []


def test_rows_that_cannot_be_learned_are_reported_and_the_rest_are_learned(config, site):
    config = msgspec.structs.replace(config, learning=LearningSettings(user_daily_limit=1))
    recipients = ["bob@lab.test", "bob@lab.test", "", "eve@lab.test", "old@lab.test"]
    records = [
        build_record(build_mail(str(index)), [address], age=1 + index * 0.9 * DAY)
        for index, address in enumerate(recipients)
    ]
    write_records(config, *records)
    row_ids = [row.id for row in search(config)]
    with HistoryService(config) as service:
        errors = service.learn_rows(row_ids, "spam", source="x", for_recipient=True).errors
        with pytest.raises(InvalidClassError):
            service.learn_rows(row_ids, "eggs", source="x")
    expected = [DailyLimitError, DailyLimitError, UserError, type(None), MissingTextError]
    assert [type(errors.get(row_id)) for row_id in row_ids] == expected
    assert list_labels(site) == [("eve@lab.test", "spam")]


def test_explanation_uses_the_model_of_that_time_while_it_is_kept(config, site):
    def train(first_index):
        indices = range(first_index, first_index + 30)
        site.train(
            SourceItem("-", mail.build_message(x, i), x) for x in mail.WORDS for i in indices
        )
        return site.load_filter().model.id

    old_id, new_id = train(0), train(30)
    models = [new_id, old_id, "deleted"]
    write_records(config, *(build_record(mail.SPAM, model=x, age=i) for i, x in enumerate(models)))
    with HistoryService(config) as service:
        results = [service.explain_row(row.id) for row in search(config)]
    found = [(x.explanation.outcome.model, x.is_original_model) for x in results]
    assert found == [(new_id, True), (old_id, True), (new_id, False)]


def test_totals_and_unsure_mail(config):
    now = time.time()
    for _ in range(2):
        write_records(
            config,
            build_record(None, ["a@x", "b@x"], verdict="spam", login="Ann", time=now),
            build_record(login="ann", time=now),
            build_record(mail.HAM, ["a@x", "b@x"], verdict="unsure", login="c", time=now - 2 * DAY),
            build_record(verdict="unsure", time=now - 5 * DAY),
        )
    with HistoryService(config) as service:
        volume = service.count_volume(now - 2 * DAY, interval_hours=24)
        assert [x.counts for x in volume] == [{"unsure": 4}, {}, {"spam": 4, "ham": 2}]
        assert service.count_outgoing_spam(now - 3 * DAY) == [("ann", 6, 4)]
        assert [text for _, text in service.list_unsure()] == [Document.parse(mail.HAM)] * 2


def test_erasure_covers_aliases_and_outgoing_mail_and_spares_namesakes(config, tmp_path):
    aliases = Path(tmp_path, "virtual")
    aliases.write_text("robert@lab.test bob@lab.test\nall@lab.test bob@lab.test, eve@lab.test\n")
    config = msgspec.structs.replace(config, users=Users(aliases, ("lab.test",)))
    private = build_mail("privatesubject", body="privatebody")
    write_records(
        config,
        build_record(private, ["Bob+x@lab.test", "robert@lab.test"]),
        build_record(private, ["far@away.test"], login="bob", verdict="spam"),
        build_record(build_mail(body="privatebody"), ["bob@lab.test", "eve@lab.test"], age=2),
        build_record(None, ["all@lab.test", "bob@other.test"], age=3),
    )
    with HistoryService(config) as service:
        assert service.erase_user("Bob").row_count == 4
        assert service.count_outgoing_spam(0) == []
        with pytest.raises(UserError, match="no user 'bob'"):
            service.erase_user("bob")
    remaining = [row.recipient for row in search(config)]
    assert remaining == ["eve@lab.test", "bob@other.test", "all@lab.test"]
    stored = read_stored_bytes(config)
    assert not any(word in stored for word in (b"private", b"bob@lab", b"robert", b"away"))


def test_learning_a_row_spares_another_message_with_its_message_id(config, site):
    good, copy = (build_mail(body=body, message_id="<1@x>") for body in ("Agenda", "Pills"))
    write_records(config, build_record(copy))
    site.correct("ham", SourceItem("-", good))
    with HistoryService(config) as service:
        result = service.learn_rows([search(config)[0].id], "spam", source="console")
        assert list_labels(site) == [("", "ham"), ("", "spam")]
        service.undo_learning(result.undo_entries, source="console")
    assert list_labels(site) == [("", "ham")]


def test_undo_removes_the_label_of_a_user_who_is_not_the_recipient(config, site):
    write_records(config, build_record())
    with HistoryService(config) as service:
        result = service.learn_rows([search(config)[0].id], "spam", source="learn", user="eve")
        assert list_labels(site) == [("eve", "spam")]
        service.undo_learning(result.undo_entries, source="learn")
    assert list_labels(site) == []
