import random
from email.header import Header

import pytest

from spamd.message.document import Document
from spamd.model.filter_marks import FilterMarks
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings

WORDS = "offer meeting prize invoice report winner agenda pills lunch bonus draft loan".split()  # noqa: SIM905


def build_raw(subject, fields=""):
    return f"From: a@example.org\nSubject: {subject}\n{fields}\nSome text.\n"


def build_sample(subject, label):
    return Sample(Document.parse(build_raw(subject).encode()), label)


def generate_subjects(count, seed):
    rng = random.Random(seed)
    return [" ".join(rng.sample(WORDS, 4)) for _ in range(count)]


def clean_samples(samples):
    return list(map(FilterMarks(samples, ModelSettings()).clean_sample, samples))


def get_subjects(samples):
    return [sample.document.get_field("subject") for sample in samples]


@pytest.mark.parametrize(
    "template",
    [
        "***SPAM*** {}",
        "[Verdacht] {}",
        "[Mogelijk ongewenst, score {score}] {}",
        "【迷惑メール】{}",
        "*** NEVYŽÁDANÁ POŠTA *** {}",
        "Unerwünscht - {}",
        "[SPAM] [Bulk] {}",
        "{} (suspect {score})",
    ],
)
@pytest.mark.parametrize("is_encoded", [False, True])
def test_tag_is_removed_from_every_class(template, is_encoded):
    spam, ham = generate_subjects(60, 0), generate_subjects(60, 1)
    tagged = [template.format(text, score=index / 3) for index, text in enumerate([*spam, ham[0]])]
    if is_encoded:
        tagged = [Header(subject, "utf-8").encode() for subject in tagged]
    labels = ["spam"] * 60 + ["ham"] * 60
    samples = list(map(build_sample, [*tagged, *ham[1:]], labels, strict=True))
    assert get_subjects(clean_samples(samples)) == [*spam, *ham]


def test_each_account_may_have_its_own_tag():
    subjects, tags = generate_subjects(90, 0), ["[Verdacht] ", "{Douteux} ", ""]
    samples = [build_sample(tags[i % 3] + text, "spam") for i, text in enumerate(subjects)]
    assert get_subjects(clean_samples(samples)) == subjects


def test_usual_tag_is_removed_from_a_single_sample():
    samples = [build_sample("***SPAM*** Claim your prize", "spam")]
    assert clean_samples(samples) == [build_sample("Claim your prize", "spam")]


def test_senders_own_prefixes_are_kept():
    subjects = generate_subjects(40, 0)
    samples = [
        *(build_sample(f"[dev] {text}", label) for text in subjects for label in ("ham", "spam")),
        *(build_sample(f"Your {text}", "spam") for text in subjects[:10]),
        *(build_sample(f"URGENT: your parcel is held at the depot, {x}", "spam") for x in WORDS),
    ]
    assert clean_samples(samples) == samples


def test_report_wrapper_is_replaced_by_the_original():
    original = build_raw("Claim your prize")
    fields = "X-Spam-Flag: YES\nContent-Type: multipart/mixed; boundary=B\n"
    report = build_raw("[SPAM] Claim your prize", fields) + (
        f"--B\n\n9.1 points\n--B\nContent-Type: message/rfc822\n\n{original}--B--\n"
    )
    [cleaned] = clean_samples([Sample(Document.parse(report.encode()), "spam")])
    expected = Document.parse(original.encode())
    assert cleaned.document.get_fields() == expected.get_fields()
    assert cleaned.document.parts == expected.parts
