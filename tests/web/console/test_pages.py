"""Every page, in Chromium against a running daemon."""

import csv
import io
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from spamd.sources.item import SourceItem
from tests.support.console import ACCOUNT, HttpClient
from tests.support.office_mail import build_message
from tests.support.processes import find_free_port, wait_until
from tests.support.protocols import (
    build_milter_message,
    build_milter_options,
    build_packet,
    exchange_milter,
)

ANN, BRUNO = "ann@example.com", "bruno@example.com"
PATHS = "/ /messages /review /review/disputed /review/suspect /senders /users /model /audit"
MARKUP = '<img src="/injected" onerror="alert(1)"><script>alert(2)</script>'

expect.set_options(timeout=30_000)


def click(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def expect_notice(page, text):
    expect(page.get_by_role("status").last).to_contain_text(text)


def list_corrections(daemon):
    samples = daemon.read_json("samples", "--source", "console")
    return sorted((sample["class"], sample["user"] or "") for sample in samples)


def open_message(page, daemon, **criteria):
    [row] = [row for row in daemon.read_json("history") if criteria.items() <= row.items()]
    page.goto(f"/messages/{row['id']}")
    return row


def add_disputed_labels(daemon, count, user=ANN):
    items = [SourceItem("test", build_message("spam", 600 + index)) for index in range(count)]
    with daemon.open_site() as site:
        site.learn("ham", items, source="http", user=user)
        site.train()


def test_overview_counts_verdicts_and_corrections(daemon, page):
    spam = build_message("spam", 500)
    daemon.deliver(spam, *(build_message("ham", 500 + index) for index in range(3)))
    daemon.run("learn", "ham", input=spam.decode())
    for period in ("day", "week", "month"):
        page.goto(f"/?period={period}")
        expect(page.locator(".stats dd")).to_have_text([re.compile(f"^{n}") for n in (4, 3, 1, 0)])
        expect(page.get_by_role("row", name="Good mail flagged")).to_contain_text("25.00%")
        expect(page.get_by_role("row", name="Spam missed")).to_contain_text("0.00%")
        expect(page.locator("figure rect.spam")).to_have_count(1)
    expect(page.get_by_role("row", name="Workers")).to_contain_text("1 of 1 serving")
    daemon.reload(workers=2)  # rejected: it needs a restart
    page.reload()
    expect(page.get_by_role("row", name="Config")).to_contain_text("The last reload was rejected")


def test_search_is_in_the_url_and_has_pages(daemon, page):
    daemon.deliver(*(build_message("ham", 500 + index) for index in range(51)), recipients=[ANN])
    daemon.deliver(build_message("spam", 500), recipients=[BRUNO])
    page.goto("/messages")
    page.get_by_label("Recipient", exact=True).fill(ANN)
    click(page, "Search")
    expect(page).to_have_url(re.compile("recipient=ann%40example.com"))
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_contain_text([ANN])
    expect(page.locator("tbody tr")).to_have_count(1)
    page.goto("/messages?class=spam")
    expect(page.locator("tbody tr")).to_have_text([re.compile(BRUNO)])
    page.goto("/messages?subject=absent")
    expect(page.get_by_text("No message matches")).to_be_visible()


def test_times_and_time_filters_use_the_viewers_zone(daemon, open_page):
    daemon.deliver(build_message("ham", 500))
    [row] = daemon.read_json("history")
    local_time = datetime.fromisoformat(row["time"]).astimezone(ZoneInfo("Asia/Kolkata"))
    page = open_page(daemon.url, timezone_id="Asia/Kolkata")
    page.goto(f"/messages?since={local_time:%Y-%m-%dT%H:%M}")
    expect(page.locator("tbody time")).to_contain_text(f"{local_time:%H:%M}")
    page.goto(f"/messages?since={local_time + timedelta(minutes=1):%Y-%m-%dT%H:%M}")
    expect(page.get_by_text("No message matches")).to_be_visible()


@pytest.mark.parametrize(("scope", "user"), [("Everyone", ""), ("Each recipient", ANN)])
def test_correct_many_and_undo(daemon, page, scope, user):
    daemon.deliver(build_message("spam", 500), build_message("spam", 501), recipients=[ANN])
    page.goto("/messages?class=spam")
    page.get_by_label("Select all").check()
    page.get_by_label("Correct the selection for").select_option(label=scope)
    click(page, "Mark as ham")
    expect_notice(page, "Corrected 2 messages as ham")
    expect(page).to_have_url("/messages?class=spam")
    assert list_corrections(daemon) == [("ham", user)] * 2
    click(page, "Undo")
    expect_notice(page, "undone")
    assert list_corrections(daemon) == []
    changes = [entry[:2] for entry in daemon.read_audit_log()[-2:]]
    assert changes == [(ACCOUNT, "correct"), (ACCOUNT, "undo correction")]


def test_message_shows_verdicts_and_tokens_and_blocks_its_sender(daemon, page):
    daemon.deliver(build_message("spam", 500, template_index=0), recipients=[ANN, BRUNO])
    open_message(page, daemon, recipient=ANN)
    expect(page.get_by_role("row", name=BRUNO)).to_contain_text("The model's score")
    expect(page.get_by_role("table", name="Tokens toward spam").locator("tr")).to_have_count(10)
    page.get_by_label("Applies to").select_option(ANN)
    click(page, "Block sender")
    expect_notice(page, f"Blocked claims@lucky-draw.example for {ANN}")
    [entry] = daemon.read_json("senders", "list")
    assert (entry["action"], entry["user"]) == ("block", ANN)


def test_only_spam_and_unsure_text_opens_and_that_is_audited(daemon, page):
    daemon.deliver(*(build_message(kind, 500, template_index=0) for kind in ("ham", "spam")))
    spam_row = open_message(page, daemon, **{"class": "spam"})
    assert "Send your bank details" not in page.content()
    click(page, "Show text")
    expect(page.locator("pre").first).to_contain_text("Send your bank details")
    assert daemon.read_audit_log()[-1] == (ACCOUNT, "open text", spam_row["id"])
    click(page, "Mark as ham")
    expect_notice(page, "Corrected 1 message")
    ham_row = open_message(page, daemon, **{"class": "ham"})
    click(page, "Mark as spam")
    expect_notice(page, "Corrected 1 message")
    expect(page.get_by_text("It stays private")).to_be_visible()
    client = HttpClient(daemon)
    client.log_in()
    assert [client.post(f"/messages/{x['id']}").status for x in (ham_row, spam_row)] == [403, 403]


def test_message_without_text_says_why(start_daemon, open_page):
    daemon = start_daemon(history={"keep_text_days": 0})
    daemon.deliver(build_message("spam", 500))
    page = open_page(daemon.url)
    open_message(page, daemon)
    expect(page.get_by_text("Its text is no longer kept")).to_be_visible()


def test_review_groups_near_copies_and_works_from_the_keyboard(start_daemon, open_page):
    daemon = start_daemon(model={"ham_threshold": 1e-9, "spam_threshold": 1 - 1e-9})
    page = open_page(daemon.url)
    daemon.deliver(
        *(
            build_message("unsure", 10 * template + copy, template_index=template)
            for template, copy_count in enumerate((3, 2))
            for copy in range(copy_count)
        )
    )
    page.goto("/review")
    items = page.get_by_role("article")
    expect(items).to_have_text([re.compile("3 copies"), re.compile("2 copies")])
    expect(items.first).to_be_focused()
    page.keyboard.press("j")
    page.keyboard.press("s")
    expect_notice(page, "Corrected 2 messages as spam")
    expect(items).to_be_focused()
    assert list_corrections(daemon) == [("spam", "")] * 2
    page.keyboard.press("u")
    expect_notice(page, "undone")
    expect(items.first).to_be_focused()
    page.keyboard.press("o")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Last seats")


def test_disputed_labels_are_confirmed_and_dismissed_from_the_keyboard(daemon, page):
    add_disputed_labels(daemon, 2)
    page.goto("/review/disputed")
    items = page.get_by_role("article")
    expect(items).to_have_count(2)
    expect(items.first).to_be_focused()
    page.keyboard.press("c")
    expect_notice(page, "applies to everyone")
    expect(items).to_be_focused()
    page.keyboard.press("d")
    expect(page.get_by_role("button", name="Remove")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_text("No disputed labels")).to_be_visible()
    assert len(daemon.read_json("samples", "--user", ANN)) == 1
    assert len(daemon.read_json("samples", "--source", "confirm")) == 1


def test_suspect_samples_are_relabelled_and_kept(daemon, page):
    with daemon.open_site() as site:
        site.train(
            SourceItem(f"misfiled/{index}", build_message("spam", 700, template_index=index), "ham")
            for index in range(2)
        )
    page.goto("/review/suspect")
    items = page.get_by_role("article")
    expect(items).to_have_count(2)
    for key, class_name in (("s", "spam"), ("h", "ham")):
        expect(items.first).to_be_focused()
        page.keyboard.press(key)
        expect_notice(page, f"Marked the sample as {class_name}")
    expect(page.get_by_text("No suspect samples")).to_be_visible()
    assert list_corrections(daemon) == [("ham", ""), ("spam", "")]


def test_senders_are_added_imported_searched_and_removed(daemon, page):
    page.goto("/senders")
    page.get_by_label("Address or domain").fill("bad.example")
    page.get_by_label("For user or @domain").fill("@example.com")
    click(page, "Add")
    expect_notice(page, "Blocked bad.example for example.com")
    content = b"allow friend@good.example\nblock other.example\n"
    upload = {"name": "list.txt", "mimeType": "text/plain", "buffer": content}
    page.get_by_label("List file").set_input_files(upload)
    click(page, "Import")
    expect_notice(page, "Imported 2 senders")
    page.get_by_label("Search senders").fill("bad")
    click(page, "Search")
    expect(page.locator("tbody tr")).to_have_count(1)
    click(page, "Remove")
    expect(page.get_by_role("heading")).to_contain_text("Remove bad.example")
    assert len(daemon.read_json("senders", "list")) == 3
    click(page, "Remove")
    expect_notice(page, "Removed bad.example")
    assert len(daemon.read_json("senders", "list")) == 2
    page.get_by_label("Address or domain").fill("not an address")
    click(page, "Add")
    expect(page.get_by_role("alert")).to_contain_text("invalid pattern")


def test_user_is_suspended_resumed_undone_and_erased(daemon, page):
    daemon.deliver(build_message("ham", 500), recipients=[ANN])
    add_disputed_labels(daemon, 2)
    page.goto("/users")
    row = page.get_by_role("row", name=ANN)
    expect(row.locator(".number")).to_have_text(["2", "2", "2"])
    click(row, "Suspend")
    page.get_by_role("link", name="Cancel").click()
    assert not daemon.read_json("users", "list")[0]["suspended"]
    click(row, "Suspend")
    click(page.locator(".dialog"), "Suspend")
    expect(row).to_contain_text("suspended")
    click(row, "Resume")
    expect_notice(page, "Resumed")
    click(row, "Undo")
    click(page, "Remove corrections")
    expect_notice(page, f"Removed 2 corrections of {ANN}")
    click(row, "Erase")
    click(page.locator(".dialog"), "Erase")
    wait_until(lambda: daemon.read_json("users", "list") == [], 60)
    assert daemon.read_json("history") == []
    assert daemon.read_audit_log()[-1] == (ACCOUNT, "erase user", ANN)


def test_outgoing_spam_leads_to_its_messages(start_daemon, open_page):
    port = find_free_port()
    daemon = start_daemon(milter=port)
    envelope = build_packet(b"D", b"M{auth_authen}\0ann\0") + build_packet(b"M", b"<>\0")
    envelope += build_packet(b"R", b"<far@away.example>\0")
    for kind in ("spam", "ham"):
        message = build_milter_message(build_message(kind, 500))
        exchange_milter(port, build_milter_options() + envelope + message)
    daemon.deliver(build_message("spam", 501))
    wait_until(lambda: len(daemon.read_json("history")) == 3)
    page = open_page(daemon.url)
    page.goto("/users")
    expect(page.get_by_role("row", name="ann").locator(".number")).to_have_text(["1", "2", "50.0%"])
    page.get_by_role("link", name="ann").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("far@away.example")] * 2)


def test_model_is_refitted_rolled_back_and_tried(daemon, page):
    [original] = daemon.read_json("model", "list")
    with daemon.open_site() as site:
        site.add([SourceItem("new", build_message("unsure", 1), "spam")])
    page.goto("/model")
    expect(page.locator("figure svg")).to_have_count(2)
    click(page, "Refit now")
    click(page, "Refit")
    wait_until(lambda: daemon.model_id != original["id"], 60)
    page.goto("/model")
    click(page.get_by_role("row", name=original["id"]), "Roll back")
    click(page.locator(".dialog"), "Roll back")
    expect(page.get_by_text("The model is pinned")).to_be_visible()
    wait_until(lambda: daemon.model_id == original["id"])
    page.get_by_label("Message, with or without").fill(build_message("ham", 500).decode())
    click(page, "Classify")
    expect_notice(page, "ham with a spam probability")
    upload = {"name": "a.eml", "mimeType": "message/rfc822", "buffer": build_message("spam", 500)}
    page.get_by_label("Or a file").set_input_files(upload)
    click(page, "Classify")
    expect_notice(page, "spam with a spam probability")


def test_hostile_mail_stays_text_and_fits_a_phone(daemon, open_page):
    subject = f"=1+1 {MARKUP} \u202egpj.exe \x1b[31m {{{{ 7*7 }}}} {'W' * 120}"
    sender = '"<b onclick=alert(3)>\u2066Bank" <"><i>"@evil.example>'
    hostile = build_message("spam", 500, template_index=0, sender=sender, subject=subject)
    hostile += f"{MARKUP} http://evil.example/ \u202e\r\n".encode()
    daemon.deliver(hostile, recipients=[ANN])
    add_disputed_labels(daemon, 1, user=f"{MARKUP}\u202e{'w' * 100}")
    daemon.run("learn", "spam", "--user", BRUNO, input=hostile.decode())
    page = open_page(daemon.url, viewport={"width": 360, "height": 700})

    def check_page():
        assert page.locator("main :is(img, script, b, i), [href*='//']").count() == 0
        assert not re.search("[\u202e\u2066\x1b]", page.locator("body").inner_text())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url
        controls = page.locator("input:not([type=hidden]), select, textarea")
        assert controls.evaluate_all("all => all.every(x => x.labels.length || x.ariaLabel)")

    for path in PATHS.split():
        page.goto(path)
        check_page()
    open_message(page, daemon)
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"{MARKUP} ⟨U+202E⟩gpj.exe")
    click(page, "Show text")
    expect(page.locator("pre").first).to_contain_text("http://evil.example/")
    check_page()
    page.goto("/users")
    click(page.get_by_role("row", name="injected"), "Suspend")
    expect(page.locator(".dialog")).to_be_visible()
    check_page()
    click(page.locator(".dialog"), "Suspend")
    expect(page.get_by_role("row", name="injected")).to_contain_text("suspended")
    check_page()

    exported = page.request.get("/messages.csv").body().decode("utf-8-sig")
    [row] = csv.DictReader(io.StringIO(exported))
    assert row["subject"].startswith(f"'=1+1 {MARKUP} ⟨U+202E⟩")
