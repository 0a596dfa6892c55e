"""Regenerates the HTML figures of docs/parsing.md.

    SPAMD_CORPORA=DIR python -m benchmarks.visible_text [speed] [hiding] [chromium]

It needs `chromium` on PATH. Exits with status 1 if a kind of hiding is below MIN_CAUGHT_FRACTION.
"""

import html
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.corpora import list_labelled_paths, unpack_corpus
from spamd import Filter
from spamd.features.zones import extract_body, extract_sections
from spamd.message.document import Document, Part
from spamd.message.html import render_text
from spamd.model.fit import fit_model
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings
from tests.message.chromium import count_words, open_renderer
from tests.message.hiding import TEMPLATES

MIN_CAUGHT_FRACTION = 0.97
FILLER_LENGTHS = (600, 4500)


def read_messages(name: str, work_directory: Path) -> list[bytes]:
    return [
        path.read_bytes() for path in sorted(unpack_corpus(name, work_directory).glob("*/*.eml"))
    ]


def report_speed(work_directory: Path) -> None:
    """Time one pass, so that the caches hold only what earlier messages put there."""
    messages = read_messages("modern", work_directory)
    extract_sections(Document.parse(b"Content-Type: text/html\n\n<p style='color:red'>caf\xe9"))
    start = time.process_time()
    for raw in messages:
        extract_sections(Document.parse(raw))
    print(f"modern: {(time.process_time() - start) / len(messages) * 1e6:.0f} µs a message")


def report_chromium_agreement(work_directory: Path) -> None:
    print("| Corpus | HTML parts | Same words | Of Chromium's words, read | Of ours, shown |")
    with open_renderer(shutil.which("chromium")) as count_visible_words:
        for name in "modern", "transactional":
            pairs = [
                (count_words(render_text(part.text).visible), count_visible_words(part.text))
                for raw in read_messages(name, work_directory)
                for part in Document.parse(raw).parts
                if part.content_type == "text/html"
            ]
            common_count = sum((actual & expected).total() for actual, expected in pairs)
            print(
                f"| `{name}` | {len(pairs)} "
                f"| {sum(actual == expected for actual, expected in pairs) / len(pairs):.1%} "
                f"| {common_count / sum(expected.total() for _, expected in pairs):.2%} "
                f"| {common_count / sum(actual.total() for actual, _ in pairs):.2%} |",
                flush=True,
            )


def prepend_markup(document: Document, markup: str) -> Document:
    """Return `document` with its visible text as HTML, after `markup`."""
    text, _, link_hosts = extract_body(document.parts)
    links = "".join(f'<img src="//{html.escape(host)}">' for host in link_hosts)
    source = f"{markup}<p>{html.escape(text)}</p>{links}"
    return Document(document.header, (Part("text/html", "", source),))


def report_hiding(work_directory: Path) -> None:
    """Add hidden ham to each test spam that is caught without it."""
    directory = unpack_corpus("spamassassin", work_directory) / "random"
    train, test = (
        [
            Sample(Document.parse(path.read_bytes()), label)
            for label, path in list_labelled_paths(split)
        ]
        for split in (directory / "train", directory / "test")
    )
    spam_filter = Filter(fit_model(train, ModelSettings()))

    def select_caught(documents: list[Document], markups: list[str]) -> list[Document]:
        outcomes = spam_filter.check_all(list(map(prepend_markup, documents, markups, strict=True)))
        return [d for d, o in zip(documents, outcomes, strict=True) if o.verdict == "spam"]

    spam = [sample.document for sample in test if sample.label == "spam"]
    caught = select_caught(spam, [""] * len(spam))
    ham = " ".join(extract_body(item.document.parts)[0] for item in test if item.label == "ham")
    offsets = random.Random(0).sample(range(len(ham) - max(FILLER_LENGTHS)), len(caught))
    print(f"{len(caught)} of {len(spam)} are caught. With {FILLER_LENGTHS} characters of filler:")
    min_fraction = 1.0
    for name, template in {"not hidden": "<p>FILLER</p>", **TEMPLATES}.items():
        fractions = []
        for length in FILLER_LENGTHS:
            fillers = [html.escape(ham[offset : offset + length]) for offset in offsets]
            markups = [template.replace("FILLER", filler) for filler in fillers]
            fractions.append(len(select_caught(caught, markups)) / len(caught))
        print(f"| {name} | {' | '.join(f'{fraction:.1%}' for fraction in fractions)} |", flush=True)
        min_fraction = min(min_fraction, *fractions) if name in TEMPLATES else min_fraction
    if min_fraction < MIN_CAUGHT_FRACTION:
        sys.exit(1)


REPORTS = {"speed": report_speed, "chromium": report_chromium_agreement, "hiding": report_hiding}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        for report_name in sys.argv[1:] or REPORTS:
            REPORTS[report_name](Path(temporary_directory))
