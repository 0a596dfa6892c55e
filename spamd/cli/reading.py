"""Options and functions shared by the commands that read sources."""

import functools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click

from spamd.cli.options import Command
from spamd.cli.progress import show_progress
from spamd.cli.terminal import sanitize_text
from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.sources.item import SourceItem, TableOptions
from spamd.sources.reader import ReaderOptions, SourceReader
from spamd.sources.report import ReadReport

_MAX_SKIP_LINES = 20


def with_reader(command: Command) -> Command:
    """Add the table options, pass `command` a `reader`, and print its skip counts afterwards."""

    @click.option(
        "--label-column", metavar="COLUMN", help="Table column of the class: name or number."
    )
    @click.option(
        "--text-column", metavar="COLUMN", help="Table column of the text; join several with +."
    )
    @click.option("--encoding", metavar="NAME", help="Table encoding.  [default: detected]")
    @functools.wraps(command)
    def run_command(
        config: Config,
        *,
        label_column: str | None,
        text_column: str | None,
        encoding: str | None,
        **options: Any,
    ) -> None:
        table_options = TableOptions(label_column, text_column, encoding)
        reader_options = ReaderOptions(
            config.model,
            config.learning.mailboxes,
            reads_child_mailboxes=click.get_current_context().info_name == "classify",
            get_password=prompt_password,
        )
        with show_progress("Reading") as on_progress:
            reader = SourceReader(table_options, on_progress, reader_options)
            command(config, reader=reader, **options)
        print_report(reader.report)

    return run_command


def print_report(report: ReadReport) -> None:
    """Print the limits that applied, and the most frequent reasons for skipping input."""
    for note in report.notes:
        click.echo(sanitize_text(note), err=True)
    skips = (+report.skip_counts).most_common()
    for reason, count in skips[:_MAX_SKIP_LINES]:
        click.echo(f"Skipped {count:,}: {sanitize_text(reason)}", err=True)
    if other_count := sum(count for _, count in skips[_MAX_SKIP_LINES:]):
        click.echo(f"Skipped {other_count:,}: other reasons; see `spamd train --dry-run`", err=True)


def prompt_password(url: str) -> str:
    if not sys.stdin.isatty():
        raise UserError(f"{url}: there is no terminal for a password prompt; use --password-file")
    return str(click.prompt(f"Password for {url}", hide_input=True, err=True))


def resolve_item_names(items: Iterable[SourceItem]) -> Iterator[SourceItem]:
    """Resolve the directory in each item's name, so that it is independent of the working one."""
    resolve_path = functools.cache(os.path.realpath)
    for item in items:
        name = item.name
        directory, separator, file_name = name.rpartition("/")
        if not name.startswith("imaps://") and (separator or name.partition(":")[0] != "-"):
            name = f"{resolve_path(directory + separator).rstrip('/')}/{file_name}"
        yield SourceItem(name, *item[1:])
