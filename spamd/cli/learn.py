"""`spamd learn`"""

from pathlib import Path

import click

from spamd.cli import remote
from spamd.cli.options import with_config
from spamd.cli.reading import resolve_item_names, with_reader
from spamd.config.schema import Config
from spamd.sources.reader import SourceReader
from spamd.storage.class_names import normalize_class_name
lazy from spamd.cli.applying import apply_changes
lazy from spamd.cli.history import learn_rows
lazy from spamd.policy.sender_learning import learn_with_senders
lazy from spamd.training.service import TrainingService


@click.command("learn")
@click.argument("class_name", metavar="CLASS")
@click.argument("paths", metavar="[PATH... | -]", nargs=-1)
@click.option(
    "--id", "row_ids", metavar="ID", multiple=True, help="Learn this row of `spamd history`."
)
@click.option(
    "--user", metavar="NAME", help="Apply it to this user's mail alone, within a daily limit."
)
@remote.socket_option
@with_config
@with_reader
def command(
    config: Config,
    reader: SourceReader,
    class_name: str,
    paths: list[str],
    row_ids: list[str],
    user: str | None,
    socket: Path | None,
) -> None:
    """Correct a verdict: these messages are of this class. Reads standard input by default."""
    class_name = normalize_class_name(class_name)
    if row_ids:
        if paths or socket:
            raise click.UsageError("--id goes with neither a PATH nor --socket")
        learn_rows(config, row_ids, class_name, user)
        return
    items = resolve_item_names(reader.read_messages(paths or ["-"], class_name))
    if socket := socket or remote.find_required_socket(config):
        summary = remote.send_items(socket, "learn", items, {"class": class_name, "user": user})
        click.echo(f"Learned as {class_name}: {summary}")
        return
    with TrainingService(config) as service:
        summary = learn_with_senders(service, class_name, items, source="learn", user=user)
        click.echo(f"Learned as {class_name}: {summary}")
        apply_changes(service)
