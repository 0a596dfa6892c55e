"""`spamd senders`"""

import functools
import json
from typing import IO, Any

import click

from spamd.cli.options import Command, with_config
from spamd.cli.terminal import sanitize_text
from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.policy.sender_files import ImportDefaults, ListFormat
from spamd.policy.sender_patterns import create_scope
from spamd.policy.sender_service import MAX_IMPORT_BYTES, SenderService
from spamd.storage.sender_index import Action, Scope
from spamd.storage.senders import SenderEntry, SenderQuery

_ACTION = click.Choice(["allow", "block"])

_unverified_option = click.option(
    "--unverified",
    "is_unverified",
    is_flag=True,
    help="Allow without a DKIM signature, so that forged mail passes too.",
)
_action_option = click.option("--action", type=_ACTION, help="Only the entries with this action.")


def _with_service(command: Command) -> Command:
    """Add --user and --domain, and pass the command a SenderService and the Scope."""

    @click.option("--user", help="For this user's mail.")
    @click.option("--domain", help="For the mail to this domain.")
    @with_config
    @functools.wraps(command)
    def wrapper(config: Config, user: str | None, domain: str | None, **options: Any) -> None:
        with SenderService(config) as service:
            command(service, create_scope(user, domain), **options)

    return wrapper


@click.group("senders")
def command() -> None:
    """Allow or block senders.

    PATTERN is an address, or a domain with its subdomains. An entry is for the whole site, unless
    --user or --domain is given.
    """


@command.command("allow")
@click.argument("pattern")
@_unverified_option
@_with_service
def allow_sender(service: SenderService, scope: Scope, pattern: str, is_unverified: bool) -> None:
    """Deliver this sender's mail as ham, if it has a valid DKIM signature."""
    entry = service.add_entry("allow", pattern, scope, is_unverified=is_unverified)
    condition = "signed or not" if is_unverified else "with a valid DKIM signature"
    click.echo(sanitize_text(f"Allowed {entry.pattern} for {scope}, {condition}"))


@command.command("block")
@click.argument("pattern")
@_with_service
def block_sender(service: SenderService, scope: Scope, pattern: str) -> None:
    """Mark this sender's mail as spam."""
    entry = service.add_entry("block", pattern, scope)
    click.echo(sanitize_text(f"Blocked {entry.pattern} for {scope}"))


@command.command("remove")
@click.argument("pattern")
@_with_service
def remove_sender(service: SenderService, scope: Scope, pattern: str) -> None:
    """Remove an entry."""
    if not service.remove_entry(pattern, scope):
        raise UserError(f"there is no entry {pattern!r} for {scope}; see `spamd senders list`")
    click.echo(sanitize_text(f"Removed {pattern} for {scope}"))


@command.command("list")
@click.argument("search", default="")
@_action_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
@_with_service
def list_senders(
    service: SenderService, scope: Scope, search: str, action: Action | None, as_json: bool
) -> None:
    """List the entries: all, or those whose pattern, user or domain contains SEARCH."""
    entries = service.list_entries(SenderQuery(search, action, scope if any(scope) else None))[0]
    if entries:
        lines = (json.dumps(x.to_json()) if as_json else _format_entry(x) for x in entries)
        click.echo("\n".join(lines))
    elif not as_json:
        click.echo("No entries.", err=True)


@command.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--action", type=_ACTION, help="The action of the lines that state none.")
@_unverified_option
@click.option("--skip-invalid", is_flag=True, help="Import the valid lines, and report the rest.")
@_with_service
def import_senders(
    service: SenderService,
    scope: Scope,
    file: IO[bytes],
    action: Action | None,
    is_unverified: bool,
    skip_invalid: bool,
) -> None:
    """Add the entries of a plain file, a CSV file or a SpamAssassin configuration."""
    content = file.read(MAX_IMPORT_BYTES + 1)
    defaults = ImportDefaults(action, scope, is_unverified)
    changed_count, unchanged_count, errors = service.import_list(
        content, defaults, skip_invalid=skip_invalid
    )
    for error in errors:
        click.echo(f"Skipped {sanitize_text(error)}", err=True)
    click.echo(f"Imported: {changed_count:,} new or changed, {unchanged_count:,} already listed")


@command.command("export")
@click.argument("file", type=click.File("wb", atomic=True), default="-")
@click.option(
    "--format",
    "list_format",
    type=click.Choice(["text", "csv"]),
    help="[default: csv if FILE ends in .csv, otherwise text]",
)
@_action_option
@_with_service
def export_senders(
    service: SenderService,
    scope: Scope,
    file: IO[bytes],
    list_format: ListFormat | None,
    action: Action | None,
) -> None:
    """Write the entries to FILE, or to standard output, in a form that `import` reads."""
    list_format = list_format or ("csv" if str(file.name).lower().endswith(".csv") else "text")
    query = SenderQuery(action=action, scope=scope if any(scope) else None)
    content = service.export_list(query, list_format).encode()
    file.write(content)


def _format_entry(entry: SenderEntry) -> str:
    notes = " (unverified)" * entry.is_unverified + " (learned)" * (entry.source == "correction")
    return sanitize_text(f"{entry.action}  {entry.pattern:<40} for {entry.scope}{notes}")
