from email.message import EmailMessage

from spamd.sources.reader import SourceReader


def build_message(subject, *attached, content_type="mixed"):
    message = EmailMessage()
    message["From"], message["Subject"] = "sender@example.org", subject
    message.set_content(f"Text of {subject}.")
    for each in attached:
        message.add_attachment(each)
    if attached:
        message.set_type(f"multipart/{content_type}")
    return message


def read_subjects(directory, messages):
    for index, message in enumerate(messages):
        (directory / f"{index:02}.eml").write_bytes(message.as_bytes())
    items = SourceReader().read_labelled([f"spam={directory}"])
    return sorted(item.parse_document().get_field("subject") for item in items)


def test_report_mailbox_yields_every_attached_message(tmp_path):
    first, second, third = map(build_message, "abc")
    messages = [build_message("Fwd", first, second), build_message("Fwd", third)]
    assert read_subjects(tmp_path, [*messages, build_message("d")]) == list("abcd")


def test_forward_in_an_ordinary_mailbox_stays_whole(tmp_path):
    messages = [build_message("Fwd", build_message("a")), build_message("b"), build_message("c")]
    assert read_subjects(tmp_path, messages) == ["Fwd", "b", "c"]


def test_bounce_stays_whole(tmp_path):
    bounce = build_message("Undelivered", build_message("a"), content_type="report")
    assert read_subjects(tmp_path, [bounce]) == ["Undelivered"]
