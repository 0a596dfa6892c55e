"""`spamd history`, and `spamd learn --id`."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import click

from spamd.cli.applying import apply_changes
from spamd.cli.options import with_config
from spamd.cli.selection import Timestamp, format_local_time
from spamd.cli.terminal import sanitize_text
from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.pipeline.history_row import HistoryRow
from spamd.pipeline.history_service import HistoryService
from spamd.storage.history.search import HistoryFilter
from spamd.storage.store import PAGE_SIZE

_DEFAULT_LIMIT = 50


@click.command("history")
@click.option("--recipient", metavar="ADDRESS", help="To this address or @DOMAIN.")
@click.option(
    "--sender", metavar="ADDRESS", help="From this address or @DOMAIN, in the envelope or From."
)
@click.option("--subject", metavar="TEXT", help="With this text in the subject.")
@click.option("--queue-id", metavar="ID", help="With this queue id of the MTA.")
@click.option("--class", "class_name", metavar="CLASS", help="With this verdict.")
@click.option("--reason", metavar="REASON", help="With this reason for the verdict.")
@click.option("--login", metavar="NAME", help="Submitted by this authenticated user.")
@click.option("--since", type=Timestamp(), help="At or after this date, time or age.")
@click.option("--until", type=Timestamp(), help="Before this.")
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(0, 10**9),
    help=f"The most rows to print; 0 for all.  [default: {_DEFAULT_LIMIT}, or all with --json]",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
@with_config
def command(config: Config, limit: int | None, as_json: bool, **criteria: Any) -> None:
    """Search the message history. It has a row for each message and recipient, newest first."""
    if any(isinstance(value, str) and not value.strip() for value in criteria.values()):
        raise click.UsageError("a search option cannot be empty; the null sender is '<>'")
    limit = _DEFAULT_LIMIT if limit is None and not as_json else limit
    row_count = 0
    with HistoryService(config) as service:
        page_size = min(limit + 1, PAGE_SIZE) if limit else PAGE_SIZE
        rows = _read_rows(service, HistoryFilter(**criteria), page_size)
        for row in islice(rows, limit or None):
            click.echo(json.dumps(row.to_json()) if as_json else _format_row(row))
            row_count += 1
        if next(rows, None):
            click.echo("More rows match; narrow the search, or raise --limit.", err=True)
    if not row_count:
        hint = "" if config.is_history_enabled else " Recording needs history.enabled or a console."
        click.echo(f"No rows match.{hint}", err=True)


def learn_rows(config: Config, row_ids: list[str], class_name: str, user: str | None) -> None:
    """Learn the rows that can be learned, and then raise the errors of the others."""
    with HistoryService(config) as service:
        summary, _, errors = service.learn_rows(row_ids, class_name, source="learn", user=user)
        if errors.keys() != set(row_ids):
            click.echo(f"Learned as {class_name}: {summary}")
            apply_changes(service.training)
    if errors:
        raise UserError(". ".join(dict.fromkeys(map(str, errors.values()))))


def _read_rows(
    service: HistoryService, criteria: HistoryFilter, page_size: int
) -> Iterator[HistoryRow]:
    page = service.search_rows(criteria, limit=page_size)
    yield from page.rows
    while page.next_before:
        page = service.search_rows(criteria, before=page.next_before, limit=page_size)
        yield from page.rows


def format_verdict(row: HistoryRow) -> str:
    if row.probability is None:
        return row.verdict
    return f"{row.verdict} {row.probability:.4f} ({row.reason})"


def _format_row(row: HistoryRow) -> str:
    fields = {
        "Envelope": "" if row.sender is None else f"<{row.sender}>",
        "To": row.recipient,
        "From": row.from_header,
        "Subject": row.subject,
        "Queue id": row.queue_id,
        "Login": row.login,
    }
    lines = [f"{row.id}  {format_local_time(row.time)}  {format_verdict(row)}  {row.result}"]
    lines += [f"  {name:<10}{value}" for name, value in fields.items() if value]
    lines += [
        f"  Corrected to {class_name} by {user or 'the administrator'} at "
        f"{format_local_time(learned)} ({source})"
        for learned, class_name, user, source, _ in row.corrections
    ]
    return "\n".join(map(sanitize_text, lines))
