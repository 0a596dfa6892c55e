"""`spamd classify`: the verdict on each message."""

import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import starmap

import click
import msgspec

from spamd.cli.options import with_config
from spamd.cli.reading import with_reader
from spamd.cli.terminal import sanitize_text
from spamd.config.schema import Config
from spamd.filter import Outcome
from spamd.policy.offline_filter import OfflineFilter
from spamd.sources.item import SourceItem
from spamd.sources.reader import SourceReader

text_option = click.option("--text", help="A text to score, instead of a message.")
recipient_option = click.option(
    "--recipient",
    metavar="ADDRESS",
    default="",
    help="Apply the corrections and sender lists of this recipient or user.",
)


@click.command()
@click.argument("paths", nargs=-1, metavar="(PATH... | - | --text TEXT)")
@text_option
@recipient_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
@with_config
@with_reader
def command(
    config: Config,
    reader: SourceReader,
    paths: tuple[str, ...],
    text: str | None,
    recipient: str,
    as_json: bool,
) -> None:
    """Classify messages or a text.

    PATH is a message, a directory, a Maildir, an mbox or a table; - is standard input.
    """
    items = read_input_items(reader, paths, text)
    with closing(OfflineFilter(config, recipient)) as mail_filter:
        if mail_filter.uses_starter and not as_json:
            click.echo("The starter model is in use; run `spamd train` on your own mail.", err=True)
        results = _classify_items(mail_filter, items)
        _write_lines(starmap(format_json_line if as_json else _format_text_line, results))


def read_input_items(
    reader: SourceReader, paths: tuple[str, ...], text: str | None
) -> Iterable[SourceItem]:
    if (text is None) == (not paths):
        raise click.UsageError("pass either a path (- for standard input) or --text")
    return reader.read_messages(paths) if text is None else [SourceItem("--text", text)]


def _classify_items(
    mail_filter: OfflineFilter, items: Iterable[SourceItem]
) -> Iterator[tuple[str, Outcome]]:
    """Yield (name, outcome). A read error is raised after the items before it are classified."""
    errors: list[Exception] = []

    def read_items() -> Iterator[SourceItem]:
        try:
            yield from items
        except Exception as error:
            errors.append(error)

    yield from mail_filter.check_items(read_items())
    if errors:
        raise errors[0]


def _write_lines(lines: Iterator[bytes]) -> None:
    """Buffer the output, even if PYTHONUNBUFFERED would make each line a system call."""
    buffered = bytearray()
    try:
        for line in lines:
            buffered += line
            if len(buffered) > io.DEFAULT_BUFFER_SIZE:
                sys.stdout.buffer.write(buffered)
                buffered.clear()
    finally:
        sys.stdout.buffer.write(buffered)


def format_json_line(name: str, outcome: Outcome, **extra_fields: object) -> bytes:
    """Encode an outcome as one line of JSON. A score of -inf becomes null."""
    record = {
        # JSON requires valid Unicode, and a file name may contain undecodable bytes.
        "source": name if name.isascii() else name.encode(errors="backslashreplace").decode(),
        **outcome.to_json(),
        **extra_fields,
    }
    return msgspec.json.encode(record) + b"\n"


def format_probability(outcome: Outcome) -> str:
    """Return X-Spam-Probability, and the top class if the classes are not just ham and spam."""
    probabilities, text = outcome.probabilities, f"{outcome.spam_probability:.4f}"
    if probabilities.keys() == {"ham", "spam"}:
        return text
    name = max(probabilities, key=probabilities.__getitem__)
    return f"{text} ({probabilities[name]:.1%} {name})"


def _format_text_line(name: str, outcome: Outcome) -> bytes:
    display_name = name if name.isprintable() else sanitize_text(name)
    reason = f" ({outcome.reason})" if outcome.is_overridden else ""
    return f"{outcome.verdict:<8} {format_probability(outcome)}{reason}  {display_name}\n".encode()
