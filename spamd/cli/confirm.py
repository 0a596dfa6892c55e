"""`spamd confirm`"""

import click

from spamd.cli.applying import apply_changes
from spamd.cli.options import with_config
from spamd.cli.selection import with_selection
from spamd.config.schema import Config
from spamd.storage.selection import Selection
from spamd.training.service import TrainingService


@click.command("confirm")
@with_config
@with_selection
def command(config: Config, selection: Selection) -> None:
    """Make users' labels the administrator's too, so that they apply to everyone.

    It confirms those that `spamd samples` lists for the same options.
    """
    if selection == Selection():
        raise click.UsageError("select the labels, as in --disputed --user ann@example.org")
    with TrainingService(config) as service:
        click.echo(f"Confirmed: {service.confirm(selection)}")
        apply_changes(service)
