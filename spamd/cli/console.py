"""`spamd console`"""

import getpass
import os
import sys

import click

from spamd.cli.options import with_config, with_source
from spamd.cli.selection import format_local_time
from spamd.config.load import ConfigSource
from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.storage import audit_log, console_accounts
from spamd.training.service import TrainingService


@click.group("console")
def command() -> None:
    """Manage the accounts of the web console.

    A password is prompted for, or read from the first line of standard input.
    """


@command.command("add")
@click.argument("name")
@with_config
def add_account(config: Config, name: str) -> None:
    """Create an account."""
    _save_account(config, name, "add account", must_exist=False)
    click.echo(f"Added the account {name}")


@command.command("password")
@click.argument("name")
@with_config
def change_password(config: Config, name: str) -> None:
    """Change an account's password, and end its sessions."""
    _save_account(config, name, "change password", must_exist=True)
    click.echo(f"Changed the password of {name}, and ended its sessions")


@command.command("remove")
@click.argument("name")
@with_config
def remove_account(config: Config, name: str) -> None:
    """Remove an account, and end its sessions."""
    with TrainingService(config) as service:
        console_accounts.remove_account(service.store, name)
        audit_log.add_entry(service.store, _get_local_account(), "", "remove account", name)
    click.echo(f"Removed the account {name}")


@command.command("list")
@with_config
def list_accounts(config: Config) -> None:
    """List the accounts, with the time at which each password was set."""
    with TrainingService(config) as service:
        for name, password_time in console_accounts.list_accounts(service.store).items():
            click.echo(f"{name}\t{format_local_time(password_time)}")


@command.command("link")
@click.argument("name", required=False)
@click.option("--console", metavar="ADDR", help="The console's address, if no config file has it.")
@with_source
def print_link(source: ConfigSource, name: str | None, console: str | None) -> None:
    """Print a one-time login link: for the account NAME, or else under your system user's name."""
    click.echo(create_login_url(source.with_flags({"console": console}).load(), name))


def create_login_url(config: Config, name: str | None = None) -> str:
    if not config.console:
        raise UserError("the console is not configured; pass --console ADDR, or set console.listen")
    tcp_urls = (f"http://{address}" for address in config.console.listen if address.port)
    if not (base_url := config.console.url or next(tcp_urls, None)):
        raise UserError("console.listen has no TCP port; set console.url to the proxy's address")
    with TrainingService(config) as service:
        if name:
            console_accounts.check_account(service.store, name, must_exist=True)
        author = _get_local_account()
        token = console_accounts.create_login_link(service.store, name or author)
        audit_log.add_entry(service.store, author, "", "create login link", name or author)
    return f"{base_url.rstrip('/')}/login/link?token={token}"


def _save_account(config: Config, name: str, action: str, *, must_exist: bool) -> None:
    with TrainingService(config) as service:
        console_accounts.check_account(service.store, name, must_exist=must_exist)
        if sys.stdin.isatty():
            password = click.prompt("Password", hide_input=True, confirmation_prompt=True)
        else:
            password = sys.stdin.readline().rstrip("\r\n")
        console_accounts.save_account(service.store, name, password, must_exist=must_exist)
        audit_log.add_entry(service.store, _get_local_account(), "", action, name)


def _get_local_account() -> str:
    """Return the system user's name, with a prefix that no account's name can have."""
    try:
        return f"local:{os.environ.get('SUDO_USER') or getpass.getuser()}"
    except OSError:  # a uid with no name, as in a container
        return f"local:{os.getuid()}"
