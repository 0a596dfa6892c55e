"""`spamd copy`"""

import click
import msgspec

from spamd.cli.options import with_config
from spamd.config.schema import Config
from spamd.storage import transfer
from spamd.training.service import TrainingService


@click.command("copy")
@click.argument("url", required=False)
@with_config
def command(config: Config, url: str | None) -> None:
    """Copy the state directory's samples and models into an empty PostgreSQL database.

    URL is postgresql://USER@HOST/DATABASE, and by default the config's `store`.
    """
    if not (url := url or config.store):
        raise click.UsageError("give the database's URL, or set `store` in the config")
    with (
        TrainingService(msgspec.structs.replace(config, store=None)) as source,
        TrainingService(msgspec.structs.replace(config, store=url)) as target,
    ):
        transfer.copy_store(source.store, target.store)
        count = sum(target.count_samples().values())
        click.echo(f"Copied {count:,} samples and the kept models to {target.store.database.name}")
