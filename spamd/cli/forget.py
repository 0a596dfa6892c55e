"""`spamd forget`"""

from pathlib import Path

import click

from spamd.cli import remote
from spamd.cli.options import with_config
from spamd.cli.reading import with_reader
from spamd.cli.selection import with_selection
from spamd.config.schema import Config
from spamd.sources.forwards import unwrap_forwards
from spamd.sources.reader import SourceReader
from spamd.storage.selection import Selection
lazy from spamd.cli.applying import apply_withdrawal
lazy from spamd.training.service import TrainingService


@click.command("forget")
@click.argument("paths", metavar="[PATH... | -]", nargs=-1)
@remote.socket_option
@with_config
@with_reader
@with_selection
def command(
    config: Config,
    reader: SourceReader,
    selection: Selection,
    paths: list[str],
    socket: Path | None,
) -> None:
    """Remove a label from these messages. Reads standard input by default.

    That is the label of --user, or else the administrator's latest; a label beneath it applies
    again. With options and no PATH, remove every label that `spamd samples` lists for them.
    """
    if selection != Selection() and not (paths or socket):
        with TrainingService(config) as service:
            click.echo(f"Samples: {service.forget_selection(selection)}")
            apply_withdrawal(service)
        return
    if selection != Selection(user=selection.user):
        raise click.UsageError("of the options that select labels, only --user goes with a PATH")
    items = unwrap_forwards(reader.read_messages(paths or ["-"]))
    if socket := socket or remote.find_required_socket(config):
        summary = remote.send_items(socket, "forget", items, {"user": selection.user})
        click.echo(f"Samples: {summary}")
        return
    with TrainingService(config) as service:
        click.echo(f"Samples: {service.forget(items, selection.user)}")
        apply_withdrawal(service)
