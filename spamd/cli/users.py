"""`spamd users`"""

import json

import click

from spamd.cli.applying import apply_changes, apply_withdrawal
from spamd.cli.options import with_config
from spamd.cli.terminal import sanitize_text
from spamd.config.schema import Config
from spamd.pipeline.history_service import HistoryService
from spamd.training import user_service
from spamd.training.service import TrainingService


@click.group("users")
def command() -> None:
    """List, suspend, resume or erase the users who correct mail."""


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
@with_config
def list_users(config: Config, as_json: bool) -> None:
    """List the users, with their labels and their changes in the last 24 hours."""
    with TrainingService(config) as service:
        reports = user_service.list_users(service)
    if not as_json:
        click.echo(f"{'Labels':>8}{'Disputed':>10}{'Today':>7}  User")
    for report in reports:
        if as_json:
            click.echo(json.dumps(report._asdict()))
            continue
        statuses = {
            "suspended": report.suspended,
            "trusted": report.trusted,
            "at the daily limit": report.changes_today >= config.learning.user_daily_limit,
        }
        click.echo(
            f"{report.labels:>8,}{report.disputed:>10,}{report.changes_today:>7,}  "
            + sanitize_text(report.user)
            + "".join(f" ({status})" for status, applies in statuses.items() if applies)
        )


@command.command()
@click.argument("user")
@with_config
def suspend(config: Config, user: str) -> None:
    """Ignore a user's labels, and refuse new ones, until `resume`."""
    with TrainingService(config) as service:
        user_service.set_suspended(service, user, is_suspended=True)
        click.echo(f"Suspended {sanitize_text(user)}")
        apply_withdrawal(service)


@command.command()
@click.argument("user")
@with_config
def resume(config: Config, user: str) -> None:
    """End a suspension. The user's labels apply again."""
    with TrainingService(config) as service:
        user_service.set_suspended(service, user, is_suspended=False)
        click.echo(f"Resumed {sanitize_text(user)}")
        apply_changes(service)


@command.command()
@click.argument("user")
@with_config
def erase(config: Config, user: str) -> None:
    """Delete a user's labels, mail, senders and history, and the kept models fitted on them."""
    with HistoryService(config) as service:
        summary, model_count, row_count = service.erase_user(user)
    click.echo(
        f"Erased {sanitize_text(user)}: {summary}; kept models deleted: {model_count}"
        + (f"; history rows deleted: {row_count:,}" if row_count else "")
    )
