"""Alembic migrations. A revision's id is the store format that it produces."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection


def upgrade_schema(connection: Connection, found_format: int | None) -> None:
    """Upgrade within the caller's transaction. `found_format` is None for an empty database."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    if found_format:  # the `site` table is authoritative: format 1 lacks Alembic's own
        command.stamp(config, str(found_format), purge=True)
    command.upgrade(config, "head")
