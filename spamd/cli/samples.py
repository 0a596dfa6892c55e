"""`spamd samples`"""

import json

import click

from spamd.cli.options import with_config
from spamd.cli.selection import format_local_time, with_selection
from spamd.cli.terminal import sanitize_text
from spamd.config.schema import Config
from spamd.storage.labels import read_samples
from spamd.storage.selection import Selection
from spamd.training.service import TrainingService


@click.command("samples")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
@with_config
@with_selection
def command(config: Config, selection: Selection, as_json: bool) -> None:
    """List the stored labels, oldest first. `spamd forget` takes the same options."""
    count = 0
    with TrainingService(config) as service:
        for label, is_disputed, source, name, document in read_samples(service.store, selection):
            count += 1
            fields = {
                "learned": label.learned if as_json else format_local_time(label.learned),
                "class": label.class_name,
                "source": source,
                "user": label.user_name or None,
                "name": name,
                "subject": document.get_field("subject"),
            }
            if as_json:
                is_suspect = is_disputed and not label.is_correction
                marks = {"disputed": is_disputed and not is_suspect, "suspect": is_suspect}
                click.echo(json.dumps(fields | {"id": label.serial} | marks))
            else:
                click.echo("\t".join(sanitize_text(str(each or "-")) for each in fields.values()))
    if not as_json:
        click.echo(f"Samples: {count:,}", err=True)
