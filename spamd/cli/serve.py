"""`spamd serve`"""

import functools

import click

from spamd.cli.options import Command, with_source
from spamd.config.load import ConfigSource
from spamd.config.schema import PROTOCOLS, Config
from spamd.config.values import Destination
from spamd.extensions import describe_slowdown
lazy from spamd.cli.console import create_login_url
lazy from spamd.daemon.listeners import Listener, get_socket_address
lazy from spamd.daemon.service import serve


def with_daemon_options(command: Command) -> Command:
    options = [
        *(
            click.option(f"--{protocol}", metavar="ADDR", help=text)
            for protocol, text in PROTOCOLS.items()
        ),
        click.option("--console", metavar="ADDR", help="Serve the web console."),
        click.option(
            "--next-hop", metavar="HOP", help=f"Where to relay mail: {Destination.SYNTAX}."
        ),
        click.option(
            "--workers", metavar="N", help="Worker processes.  [default: half the cores, up to 4]"
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@with_daemon_options
@click.option("--login-link", is_flag=True, help="Print a one-time login link to the console.")
@with_source
def command(source: ConfigSource, login_link: bool, **flags: str | None) -> None:
    """Run the filter.

    It listens only for the protocols that are set here or in the config file. ADDR is HOST:PORT,
    unix:PATH, or a port on loopback. SIGHUP reloads the config and the model.
    """
    source = source.with_flags(flags)
    if slowdown := describe_slowdown():
        click.echo(f"spamd: {slowdown}", err=True)
    login_url = create_login_url(source.load()) if login_link else ""
    serve(source, functools.partial(_format_banner, login_url))


def _format_banner(login_url: str, config: Config, listeners: list[Listener]) -> str:
    login_hint = f"To open the console, use this link once, within 15 minutes:\n\n  {login_url}\n\n"
    return _format_send_hint(config, listeners) + (login_hint if login_url else "")


def _format_send_hint(config: Config, listeners: list[Listener]) -> str:
    addresses = [
        get_socket_address(listener.socket) for listener in listeners if listener.protocol == "smtp"
    ]
    if not (config.next_hop and config.next_hop.directory and addresses and addresses[0].port):
        return ""
    send_script = (
        f'import smtplib; smtplib.SMTP("{addresses[0].host}", {addresses[0].port}).sendmail('
        '"me@example.org", "you@example.org", "Subject: Hello\\n\\nShall we meet at noon?")'
    )
    return (
        f"\nMail is saved in {config.next_hop.directory}/new. To send a test message:\n\n"
        f"  python3 -c '{send_script}'\n\n"
    )
